"""Each way to install gives a command that does the main job away from its sources."""

import re
import shutil
import subprocess

import pytest

from tests.install.recipes import SAMPLE, code_blocks, shell
from tests.support.model_folder import fingerprint
from tests.support.tool import Tool

# The GPU kernels take minutes to build, and are installed inside the executable.
CPU_ONLY = "-Dcuda=disabled"
INSTALLED = (
    "bin/fp8conv",
    "include/fp8conv/fp8conv.h",
    "libfp8conv.so",
    "pkgconfig/fp8conv.pc",
    "share/bash-completion/completions/fp8conv",
    "share/fp8conv/report.schema.json",
    "share/man/man1/fp8conv.1*",
    "share/zsh/*/_fp8conv",
)


def install_as_documented(heading, folder, **variables):
    (script,) = code_blocks("install.md", heading)
    script = script.replace("meson setup build", f"meson setup build {CPU_ONLY}")
    shell(script, folder, PREFIX=folder.parent / "prefix", **variables)
    return folder.parent / "prefix"


def from_git(repository, work):
    return install_as_documented("From git", work, REPOSITORY=repository.as_uri())


def from_archive(repository, work):
    script = f'meson setup "$BUILD" {CPU_ONLY} && meson dist -C "$BUILD" --no-tests'
    shell(script, repository, BUILD=work / "release")
    (archive,) = work.glob("release/meson-dist/*.tar.xz")
    return install_as_documented("From a release archive", work, ARCHIVE=archive)


def from_package(repository, work):
    if not shutil.which("dpkg-deb"):
        pytest.skip("needs Debian or Ubuntu")
    variables = {"FP8CONV_MESON_OPTIONS": f"{CPU_ONLY} -Dtests=disabled", "WORK": work}
    package = shell('scripts/deb "$WORK"', repository, **variables).strip()
    needs = subprocess.check_output(["dpkg-deb", "--field", package, "Depends"], text=True)
    assert "libcjson1" in needs
    assert "zlib1g" in needs
    subprocess.run(["dpkg-deb", "--extract", package, work.parent / "root"], check=True)
    return work.parent / "root/usr"


@pytest.fixture(scope="module", params=[from_git, from_archive, from_package])
def prefix(request, repository, tmp_path_factory):
    work = tmp_path_factory.mktemp("route") / "work"
    work.mkdir()
    installed = request.param(repository, work)
    shutil.rmtree(work)
    return installed


def test_every_file_is_in_place(prefix):
    assert [pattern for pattern in INSTALLED if not any(prefix.rglob(pattern))] == []


def test_the_main_job(prefix, tool):
    installed = Tool(prefix / "bin/fp8conv", tool.cwd)
    output = installed.quantize(SAMPLE, to="by-installed")
    assert fingerprint(output) == fingerprint(tool.quantize(SAMPLE))
    assert fingerprint(installed.dequantize(output, to="back")) == fingerprint(
        tool.dequantize(output)
    )


def test_the_documented_program_links_and_runs(prefix, tool):
    program, command = code_blocks("install.md", "The library")
    (tool.cwd / "example.c").write_text(program)
    libraries = next(prefix.rglob("libfp8conv.so")).parent
    shell(
        f'{command}\n./example "$MODEL" by-library',
        tool.cwd,
        MODEL=SAMPLE,
        PKG_CONFIG_PATH=libraries / "pkgconfig",
        PKG_CONFIG_SYSROOT_DIR=prefix.parent if prefix.name == "usr" else "",
        LD_LIBRARY_PATH=libraries,
    )
    assert fingerprint(tool.cwd / "by-library") == fingerprint(tool.quantize(SAMPLE))


def test_the_library_exports_what_its_header_declares(prefix):
    header = (prefix / "include/fp8conv/fp8conv.h").read_text()
    command = ["nm", "--dynamic", "--defined-only", "--format=just-symbols"]
    exported = subprocess.check_output([*command, next(prefix.rglob("libfp8conv.so"))], text=True)
    assert set(exported.split()) == set(re.findall(r"^FP8_PUBLIC .*?(fp8_\w+)\(", header, re.M))
