import pytest

from tests.arm.emulator import BUILD, EmulatedTool


@pytest.fixture(scope="session", autouse=True)
def cross_build():
    if not BUILD.exists():
        pytest.skip("no aarch64 build: scripts/arm makes it, on Debian for x86-64")


@pytest.fixture
def arm(tool):
    """The aarch64 executable, in the same folder as `tool`."""
    return EmulatedTool(BUILD / "fp8conv", tool.cwd)
