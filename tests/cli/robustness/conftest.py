import shutil
from pathlib import Path

import pytest

from tests.cli.robustness.faults import Faults, build_library
from tests.cli.robustness.scene import Scene, write_model
from tests.support.model_folder import fingerprint
from tests.support.tool import Tool, default_executable


@pytest.fixture(scope="session")
def fault_library(tmp_path_factory):
    return build_library(tmp_path_factory.mktemp("library"))


@pytest.fixture
def faults(fault_library, tmp_path_factory):
    return Faults(fault_library, tmp_path_factory.mktemp("faults") / "log")


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    """The model, and its output from a run to which nothing happened. Not to be changed."""
    folder = tmp_path_factory.mktemp("undisturbed")
    source = write_model(folder / "model")
    return source, Tool(default_executable(), folder).quantize(source)


@pytest.fixture(scope="session")
def staged_names(undisturbed, fault_library, tmp_path_factory):
    folder = tmp_path_factory.mktemp("watched")
    faults = Faults(fault_library, folder / "log")
    faults.into(Tool(default_executable(), folder)).quantize(undisturbed[0])
    return {Path(to).name: Path(old).name for kind, old, to in faults.events() if kind != "sync"}


@pytest.fixture
def scene(undisturbed, staged_names, tmp_path):
    source = shutil.copytree(undisturbed[0], tmp_path / "model")
    yield Scene(source, tmp_path / "out", fingerprint(undisturbed[1]), staged_names)
    shutil.rmtree(tmp_path)


@pytest.fixture(params=["new", "replacing"])
def either_scene(request, scene):
    """Once with no output yet, and once with an earlier one for -f to replace."""
    if request.param == "replacing":
        scene.add_earlier_output()
    return scene
