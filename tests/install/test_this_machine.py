"""scripts/run builds what this machine uses, and every other build has everything."""

import json
import platform
import re
import shutil
import subprocess

import pytest

from tests.install.recipes import SAMPLE, path_with, shell
from tests.support.model_folder import fingerprint
from tests.support.tool import MISUSE, ROOT, Tool, assert_mentions, read_report

ALL_CPUS = {"scalar", "portable"} | (
    {"avx2", "avx512"} if platform.machine() == "x86_64" else set()
)
NO_GPU = "echo No devices were found; exit 6"
OLD_DRIVER = '[ "$1" = -L ] && echo "GPU 0: Tesla T4" || { echo not a valid field; exit 2; }'

needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")


def machine(folder, nvidia_smi):
    """The environment of a build in `folder`, where nvidia-smi is that script."""
    program = folder / "bin/nvidia-smi"
    program.parent.mkdir(parents=True, exist_ok=True)
    program.write_text(f"#!/bin/sh\n{nvidia_smi}\n")
    program.chmod(0o755)
    return {
        "PATH": path_with(program),
        "FP8CONV_BUILD_DIR": folder / "build",
        "FP8CONV_MESON_OPTIONS": "",
    }


def kernels_of(build):
    """The CPU variants and the GPU architectures that a configured folder would build."""
    targets = json.loads((build / "meson-info/intro-targets.json").read_text())
    cpus = {t["name"].removeprefix("cpu_") for t in targets if t["name"].startswith("cpu_")}
    return cpus, set(re.findall(r"code=sm_(\d+)", (build / "build.ninja").read_text()))


def all_gpus():
    if not shutil.which("nvcc"):
        return set()
    listed = re.findall(r"\d+", subprocess.check_output(["nvcc", "--list-gpu-code"], text=True))
    return {arch for arch in listed if int(arch) >= 75}


@pytest.mark.parametrize(
    ("nvidia_smi", "expected"),
    [
        pytest.param(NO_GPU, "", id="none"),
        pytest.param("exit 127", "", id="no-driver"),
        pytest.param("echo 9.0", "90", id="one"),
        pytest.param("echo 9.0; echo 8.0; echo 9.0", "80 90", id="several"),
        pytest.param("echo 7.0", "", id="too-old"),
        pytest.param("echo 12.0", "110", id="newer-than-nvcc"),
        pytest.param(OLD_DRIVER, "75 80 90 110 103", id="old-driver"),
    ],
)
def test_gpus_are_detected(tmp_path, nvidia_smi, expected):
    command = "scripts/lib/machine.sh gpu 75 80 90 110 103"
    assert shell(command, ROOT, **machine(tmp_path, nvidia_smi)).split() == expected.split()


@needs_nvcc
@pytest.mark.parametrize(
    ("nvidia_smi", "option", "expected"),
    [
        pytest.param("echo 8.0", "", {"80"}, id="detected"),
        pytest.param("echo 8.0", "-Dcuda=enabled", {"80"}, id="enabled"),
        pytest.param("echo 8.0", "-Dcuda=disabled", set(), id="disabled"),
        pytest.param(NO_GPU, "-Dcuda=enabled", all_gpus(), id="enabled-without-gpu"),
        pytest.param(NO_GPU, "-Dgpu_archs=86", {"86"}, id="named"),
    ],
)
def test_options_come_before_detection(tmp_path, nvidia_smi, option, expected):
    command = f'meson setup "$FP8CONV_BUILD_DIR" -Dthis_machine=true {option}'
    shell(command, ROOT, **machine(tmp_path, nvidia_smi))
    assert kernels_of(tmp_path / "build")[1] == expected


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("newcomer")
    command = 'scripts/run quantize "$MODEL" -o "$OUTPUT"'
    shell(command, ROOT, MODEL=SAMPLE, OUTPUT=folder / "output", **machine(folder, NO_GPU))
    return folder


def test_the_first_run_equals_the_whole_build(first_run, tool):
    expected = tool.using("--device=cpu").quantize(SAMPLE)
    assert fingerprint(first_run / "output") == fingerprint(expected)
    chosen = read_report(expected)["device"]["name"]
    assert read_report(first_run / "output")["device"]["name"] == chosen
    built = {chosen, "portable"} - {"neon"}  # which is a name for the portable kernels
    assert kernels_of(first_run / "build/this-machine") == (built, set())


def test_missing_kernels_are_explained(first_run, tmp_path):
    tool = Tool(first_run / "build/fp8conv", tmp_path)
    job = "quantize", SAMPLE, "-o", "output"
    assert_mentions(tool.refuse(*job, "--device=cuda"), "without CUDA", "-Dcuda=enabled")
    message = tool.using(FP8CONV_CPU="scalar").refuse(*job, status=MISUSE)
    assert_mentions(message, "scalar", "-Dthis_machine=false")


def test_the_second_run_builds_nothing(first_run):
    shown = shell("scripts/run --version 2>&1", ROOT, **machine(first_run, NO_GPU))
    assert len(shown.splitlines()) == 1


def test_a_run_uses_the_whole_build_where_there_is_one(tool):
    build = tool.executable.parent
    if not (build / "build.ninja").exists():
        pytest.skip("the executable is not in its build folder")
    before = kernels_of(build)
    variables = {"FP8CONV_BUILD_DIR": build, "FP8CONV_MESON_OPTIONS": ""}
    assert len(shell("scripts/run --version 2>&1", ROOT, **variables).splitlines()) == 1
    assert kernels_of(build) == before


# This and the next change the folder of the first run, so they come last.
@needs_nvcc
def test_a_new_driver_is_noticed(first_run):
    variables = machine(first_run / "later", "echo 8.0") | {
        "FP8CONV_BUILD_DIR": first_run / "build"
    }
    assert "with CUDA" in shell("scripts/run --version", ROOT, **variables)
    assert kernels_of(first_run / "build/this-machine")[1] == {"80"}


def test_meson_setup_after_a_run_has_everything(first_run):
    shell('meson setup "$FP8CONV_BUILD_DIR"', ROOT, **machine(first_run, NO_GPU))
    assert kernels_of(first_run / "build") == (ALL_CPUS, all_gpus())
