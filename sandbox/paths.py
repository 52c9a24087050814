"""Where things are in the checkout."""

import sysconfig
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
CHART = REPOSITORY / "charts" / "closeknit"
STATE = REPOSITORY / ".sandbox"
SCRIPTS = Path(sysconfig.get_path("scripts"))
