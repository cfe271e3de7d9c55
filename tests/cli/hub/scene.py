"""What the tests of hf:// inputs share."""

import itertools
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from tests.support.hub_server import COMMIT, Exchange, Hub, digest
from tests.support.llama import Llama
from tests.support.model_folder import fingerprint, shard_name
from tests.support.tool import Tool

LARGE = Llama(hidden=512, intermediate=1536, layers=3, heads=4, kv_heads=4, vocab=1024)
SHARDS = [shard_name(number, 3) for number in (1, 2, 3)]
HEAD_BYTES = 16 << 10  # of any file that is opened
TINY = "hf://acme/tiny"


def assert_as_local(tool: Tool, command: str, address: str, local: Path, *options: object) -> None:
    for source, output in (address, "remote"), (local, "local"):
        tool.run(command, source, "-o", f"{output}/out", "--no-report", *options)
    assert fingerprint(tool.cwd / "remote") == fingerprint(tool.cwd / "local") != {}


def assert_fetched_once(hub: Hub) -> None:
    for name in {exchange.name for exchange in hub.log}:
        for earlier, later in itertools.pairwise(hub.spans(name)):
            assert earlier.stop <= later.start, f"{name}: {earlier} and {later}"


def fetched_bytes(hub: Hub, name: str) -> int:
    return sum(map(len, hub.spans(name)))


def is_data(exchange: Exchange) -> bool:
    return exchange.span.start >= HEAD_BYTES


def meddle_once(
    hub: Hub, applies: Callable[[Exchange], bool], change: Callable[[Exchange], object]
) -> list[Exchange]:
    """Returns a list that will hold the one exchange that was changed."""
    changed: list[Exchange] = []
    turns = itertools.count()

    def meddle(exchange: Exchange) -> None:
        if applies(exchange) and next(turns) == 0:
            change(exchange)
            changed.append(exchange)

    hub.meddle = meddle
    return changed


def fill_cache(home: Path, name: str, files: Iterable[Path], commit: str = COMMIT) -> Path:
    """Returns the snapshot."""
    entry = home / "hub" / f"models--acme--{name}"
    snapshot = entry / "snapshots" / commit
    for folder in snapshot, entry / "blobs", entry / "refs":
        folder.mkdir(parents=True, exist_ok=True)
    (entry / "refs/main").write_text(commit)
    for file in files:
        shutil.copyfile(file, entry / "blobs" / digest(file))
        (snapshot / file.name).symlink_to(f"../../blobs/{digest(file)}")
    return snapshot
