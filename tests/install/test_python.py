"""The Python package, built once from a git URL, works from its wheel away from the sources."""

import subprocess
import sys
import zipfile

import pytest

from tests.install.recipes import SAMPLE, code_blocks, path_with, shell
from tests.support.model_folder import fingerprint
from tests.support.tool import Tool

# The kernels are most of a build's time, and the other routes build them all.
QUICK = (
    "-Csetup-args=-Dcuda=disabled -Csetup-args=-Dthis_machine=true -Csetup-args=-Doptimization=0"
)


@pytest.fixture(scope="module")
def venv(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("python")
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    _, script = code_blocks("install.md", "With pip")
    # Older versions of pip lack -C, or keep only its last value.
    script = "pip install 'pip>=23.1'\n" + script.replace("pip wheel", f"pip wheel {QUICK}")
    shell(script, folder, REPOSITORY=repository.as_uri(), PATH=path_with(folder / "venv/bin/pip"))
    return folder / "venv"


def run_python(venv, program, folder):
    return shell(
        'unset FP8CONV; "$VENV/bin/python" -Ic "$PROGRAM"', folder, VENV=venv, PROGRAM=program
    )


def test_the_wheel_holds_the_whole_package(venv, repository):
    (wheel,) = venv.parent.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    sources = shell("git ls-files fp8conv", repository / "src/python").split()
    native = ("fp8conv", "libfp8conv-python.so", "libcjson.so.1", "libcjson.LICENSE")
    assert "fp8conv/py.typed" in held
    assert held == {*sources, *(f"fp8conv/_native/{name}" for name in native)}


def test_the_console_command_does_the_main_job(venv, tool):
    command = venv / "bin/fp8conv"
    installed = Tool(command, tool.cwd).using(FP8CONV=str(command))
    output = installed.quantize(SAMPLE, to="by-installed")
    assert fingerprint(output) == fingerprint(tool.quantize(SAMPLE))
    installed.refuse("quantise", status=2)


def test_the_calibrator_names_its_extra(venv, tool):
    installed = Tool(venv / "bin/fp8conv-calibrate", tool.cwd)
    assert "fp8conv[calibrate]" in installed.refuse(SAMPLE, "-o", "stats")


@pytest.mark.parametrize("name", ["fp8conv", "libfp8conv-python.so"])
def test_only_the_c_library_and_zlib_come_from_the_system(venv, name):
    (path,) = venv.glob(f"lib/*/site-packages/fp8conv/_native/{name}")
    lines = subprocess.check_output(["ldd", path], text=True).splitlines()
    foreign = {
        line.split(".")[0].strip() for line in lines if "=>" in line and str(venv) not in line
    }
    assert {"libc"} <= foreign <= {"libc", "libdl", "libm", "libpthread", "libz"}


def test_the_manuals_examples_run_without_pytorch(venv, tool):
    (tool.cwd / "Llama-3-8B").symlink_to(SAMPLE)
    examples = [code_blocks("python.md", heading)[0] for heading in ("Commands", "Arrays")]
    ending = "import importlib.util; print(fp8conv.executable(), importlib.util.find_spec('torch'))"
    printed = run_python(venv, "\n".join([*examples, ending]), tool.cwd)
    executable, torch = printed.splitlines()[-1].split()
    assert (executable.startswith(str(venv)), torch) == (True, "None")
    expected = tool.quantize(SAMPLE, "--format", "nvfp4", "--for", "vllm", "--search")
    assert fingerprint(tool.cwd / "out") == fingerprint(expected)
