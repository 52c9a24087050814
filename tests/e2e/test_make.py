"""`make image` with stand-ins for the builders, and `make chart` with real helm. tests/image builds for real."""

import shutil

import pytest
import yaml

from sandbox import binaries, commands
from sandbox.paths import REPOSITORY
from tests.chart_support import DIGEST
from webhook import __version__


@pytest.fixture
def make(tmp_path):
    """With a PATH that has no builder and no helm, but for the `stand_ins`, which print how they were called."""
    programs = tmp_path / "bin"
    programs.mkdir()
    for name in ("make", "bash", "sed", "cp", "mv", "rm", "mktemp"):
        (programs / name).symlink_to(shutil.which(name))

    def run(*args, stand_ins=(), status=0):
        for name in stand_ins:
            (programs / name).write_text(f'#!/bin/sh\necho {name} "$@"\nexit {status}\n')
            (programs / name).chmod(0o755)
        environment = {"PATH": str(programs), "HOME": str(tmp_path)}
        return commands.run([programs / "make", *args], cwd=REPOSITORY, env=environment, check=False)

    return run


@pytest.mark.parametrize(
    ("installed", "args", "call"),
    [
        (["docker", "podman"], [], f"docker build --tag closeknit:{__version__} ."),
        (["podman", "buildah"], ["IMAGE=localhost:5000/ck"], f"podman build --tag localhost:5000/ck:{__version__} ."),
        (
            ["docker", "buildah"],
            ["BUILDER=buildah", "IMAGE=example.com/a/ck:1", "BASE_IMAGE=base", "BUILD_FLAGS=--platform linux/arm64"],
            "buildah build --build-arg=BASE_IMAGE=base --platform linux/arm64 --tag example.com/a/ck:1 .",
        ),
    ],
)
def test_the_image_is_built_by_the_first_builder_or_the_one_named(make, installed, args, call):
    result = make("image", *args, stand_ins=installed)

    assert (result.returncode, result.stdout.splitlines()[0]) == (0, call)


@pytest.mark.parametrize(
    ("args", "installed", "message"),
    [
        (["image"], [], "This needs docker, podman or buildah."),
        (["image", "BUILDER=podman"], ["docker"], "BUILDER=podman is not installed."),
        (["image"], ["docker"], "docker could not build the image."),
        (["image", f"IMAGE=ck@{DIGEST}"], ["docker"], "no digest until it is pushed"),
        (["image", "IMAGE=example.com/Closeknit"], ["docker"], "is not an image's name"),
        (["chart", 'IMAGE=a"|b c'], [], "is not an image's name"),
        (["chart"], [], "This needs Helm"),
    ],
)
def test_a_failure_names_its_cause(make, args, installed, message):
    result = make(*args, stand_ins=installed, status=1)

    assert result.returncode != 0
    assert message in result.stderr


@pytest.mark.parametrize(
    ("given", "image"),
    [
        ("", f"closeknit:{__version__}"),
        ("localhost:5000/ck", f"localhost:5000/ck:{__version__}"),
        (f"example.com/ck:1.10@{DIGEST}", f"example.com/ck:1.10@{DIGEST}"),
    ],
)
def test_the_packaged_chart_installs_the_image_that_was_named(make, tmp_path, given, image):
    helm = binaries.find("helm")

    result = make("chart", f"IMAGE={given}", f"HELM={helm}", f"DIST={tmp_path}")

    assert result.returncode == 0, result.stderr
    package = tmp_path / f"closeknit-{__version__}.tgz"
    rendered = commands.run([helm, "template", package, "--include-crds", "--kube-version=1.34.3"]).stdout
    objects = list(yaml.load_all(rendered, yaml.CSafeLoader))
    pods = [obj["spec"]["template"]["spec"] for obj in objects if obj["kind"] in ("Deployment", "Job")]
    images = {container["image"] for pod in pods for container in pod["containers"]}
    assert images == {image, "registry.k8s.io/kube-scheduler:v1.34.3"}
    assert "CustomResourceDefinition" in {obj["kind"] for obj in objects}
