"""Here fp8conv can reach only the test's own server."""

import numpy as np
import pytest

from tests.cli.hub.scene import LARGE
from tests.support.hub_server import Hub
from tests.support.model_folder import split_evenly, write_folder
from tests.support.tensor import Tensor
from tests.support.tiny_llama import TINY_LLAMA


@pytest.fixture(scope="session")
def large(tmp_path_factory):
    """23 MB in three shards, so that each takes several requests."""
    random = np.random.RandomState(0)
    tensors = {
        name: Tensor("BF16", random.randint(0x3A00, 0x3D00, shape, np.uint16))
        for name, shape in LARGE.shapes().items()
    }
    shards = split_evenly({name: t.stored.nbytes for name, t in tensors.items()}, 3)
    contents = [{name: tensors[name] for name in shard} for shard in shards]
    return write_folder(tmp_path_factory.mktemp("large"), contents, LARGE.config())


@pytest.fixture
def hub(large, tmp_path):
    """What a test puts into its folder `own` is the repository acme/own."""
    (tmp_path / "own").mkdir()
    server = Hub({"acme/tiny": TINY_LLAMA, "acme/large": large, "acme/own": tmp_path / "own"})
    yield server
    server.close()


@pytest.fixture
def tool(tool, hub):
    return tool.using(**hub.variables(tool.cwd / "home"))
