"""A program that was written against a release's header keeps working with the library."""

import os
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from tests.cli.release.outcome import describe_outputs
from tests.cli.release.releases import all_releases
from tests.support.tiny_llama import TINY_LLAMA
from tests.support.tool import ROOT

# An instrumented library loads only into a program that has the same sanitizers.
SANITIZERS = {b"__asan_init": "address", b"__tsan_init": "thread", b"__ubsan_handle": "undefined"}
CLIENTS_JOB = "fp8conv quantize tiny-llama -o out"

pytestmark = pytest.mark.parametrize("release", all_releases(), ids=lambda release: release.version)


def client_source(release):
    return Path(__file__).with_name(f"client_{release.version}.c")


@pytest.fixture
def library(tool):
    build = tool.executable.parent
    if not (build / "build.ninja").exists():
        pytest.skip(f"{tool.executable} is not in a build folder, so its library is unknown")
    return build / "src/libfp8conv.so.1"


def build_client(program, source, include, library):
    content = library.read_bytes()
    flags = ["-std=c11", "-Wall", "-Werror", f"-I{include}", f"-Wl,-rpath,{library.parent}"]
    flags += [f"-fsanitize={name}" for symbol, name in SANITIZERS.items() if symbol in content]
    compiler = os.environ.get("CC", "cc").split()
    subprocess.run([*compiler, *flags, source, library, "-o", program], check=True)
    return program


def test_the_client_calls_every_public_function(release):
    declared = re.findall(
        r"^FP8_PUBLIC .*?(\w+)\(", (release.folder / "include/fp8conv/fp8conv.h").read_text(), re.M
    )
    assert set(re.findall(r"\b(fp8_\w+)\(", client_source(release).read_text())) == set(declared)


@pytest.mark.parametrize("header", ["released", "current"])
def test_the_client_runs(tool, library, release, header):
    include = (release.folder if header == "released" else ROOT) / "include"
    program = build_client(tool.cwd / "client", client_source(release), include, library)
    client = replace(tool, executable=program, cwd=tool.cwd / "work")
    client.cwd.mkdir()

    result = client.using(LD_LIBRARY_PATH=str(library.parent)).run(TINY_LLAMA)

    assert result.stdout == result.stderr == ""
    _, outcomes = release.read_record()
    recorded, found = outcomes[CLIENTS_JOB], describe_outputs(client.cwd, {})
    assert found["files"] == recorded["files"]
    keys = recorded["reports"]["out.report.json"]
    assert {path: found["reports"]["client.report.json"].get(path) for path in keys} == keys
