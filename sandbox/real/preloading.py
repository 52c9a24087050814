"""A containerd store that already holds the large images. Each node starts from hard links to it, and pulls nothing."""

from collections.abc import Callable, Sequence
from pathlib import Path

from sandbox import commands
from sandbox.real.cache import cached
from sandbox.real.images import Image
from sandbox.real.machine import REGISTRIES, Machine
from sandbox.real.registry import full_name


def store(images: Sequence[Image], root: Path, new_machine: Callable[[], Machine]) -> Path:
    def fill(draft: Path) -> None:
        machine = new_machine()
        machine.power_on()
        for image in images:
            machine.run("ctr", "-n", "k8s.io", "images", "pull", f"--hosts-dir={REGISTRIES}", full_name(image.name))
        machine.power_off()
        (machine.var_lib / "containerd").rename(draft / "containerd")

    return cached("containerd", [str(root), *sorted(map(repr, images))], fill) / "containerd"


def copy(source: Path, machine: Machine) -> None:
    commands.run(["cp", "--archive", "--link", source, machine.var_lib])
    # Layers and blobs are never written again, but the databases are.
    for database in source.glob("*/*.db"):
        own = machine.var_lib / database.relative_to(source.parent)
        commands.run(["cp", "--archive", "--remove-destination", database, own])
