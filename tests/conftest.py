"""The executable under test: $FP8CONV, or build/fp8conv."""

import os

import pytest

from tests.support.tiny_llama import TINY_LLAMA
from tests.support.tool import Tool, default_executable


@pytest.fixture(scope="module")
def module_tool(tmp_path_factory):
    """fp8conv in a folder that lasts for a whole test module."""
    executable = default_executable()
    if not executable.is_file():
        pytest.fail(f"{executable} is missing: run scripts/test, or set FP8CONV", pytrace=False)
    return Tool(executable, tmp_path_factory.mktemp("module"))


@pytest.fixture
def tool(module_tool, tmp_path):
    """fp8conv in the test's own empty folder."""
    return Tool(module_tool.executable, tmp_path)


@pytest.fixture
def python_package(tool, monkeypatch):
    """Makes the package in src/python use that fp8conv and that folder."""
    monkeypatch.setenv("FP8CONV", str(tool.executable))
    monkeypatch.chdir(tool.cwd)


@pytest.fixture
def python_library(python_package, tool):
    """Skips the test unless the package can load the build's library too."""
    path = tool.executable.parent / "src/libfp8conv.so.1"
    if not path.exists():
        pytest.skip(f"{path} is not built")
    content = path.read_bytes()
    if b"__asan_init" in content or b"__tsan_init" in content:
        pytest.skip("Python cannot load a library that has sanitizers")


@pytest.fixture(scope="session")
def gpu(tmp_path_factory):
    """Skips the test unless fp8conv can use a CUDA device."""
    tool = Tool(default_executable(), tmp_path_factory.mktemp("probe"))
    result = tool.attempt("quantize", TINY_LLAMA, "-o", "probe", "--device", "cuda")
    if result.returncode != 0:
        give_up = pytest.fail if os.environ.get("FP8CONV_REQUIRE_GPU") else pytest.skip
        give_up(f"no GPU: {result.stderr.strip()}")
