"""Models that last for the whole run.

transformers is imported inside the fixtures, so that the GPU test runs where it is not installed.
"""

import functools

import pytest
import torch

# The models are small, and the tests may run side by side.
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Gives the folder of one of the ARCHITECTURES. Tests must not change it."""
    from tests.interop.architectures import ARCHITECTURES

    @functools.cache
    def folder_of(name, dtype=torch.bfloat16):
        return ARCHITECTURES[name].save(tmp_path_factory.mktemp(name), dtype)

    return folder_of


@pytest.fixture(scope="session")
def published():
    """Gives the folder of the first of the named models that can be had, or skips the test."""
    from tests.interop.peers import download

    @functools.cache
    def folder_of(*names):
        reasons = []
        for name in names:
            try:
                return download(name)
            except OSError as error:
                reasons.append(f"{name}: {type(error).__name__}")
        pytest.skip(f"no model could be downloaded ({', '.join(reasons)})")

    return folder_of
