"""One file for each value of `closeknit.io/framework`. To add one, add a file that defines `FRAMEWORK`."""

from collections.abc import Mapping
from importlib import import_module
from pkgutil import iter_modules

from webhook.model import keys
from webhook.model.framework import Framework

DEFAULT = "tensorflow"
FRAMEWORKS: dict[str, Framework] = {
    module.name: import_module(f"{__name__}.{module.name}").FRAMEWORK for module in iter_modules(__path__)
}


def framework_name(annotations: Mapping[str, str]) -> str:
    """It may be unknown, which `intent_of` refuses."""
    return annotations.get(keys.FRAMEWORK, DEFAULT).strip().lower()
