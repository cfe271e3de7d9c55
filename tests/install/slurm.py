"""A private Slurm cluster of one node, which listens on loopback only."""

import os
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

CONFIGURATION = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/pgid
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8
PartitionName=all Nodes=ALL Default=YES
"""


def _free_ports() -> list[int]:
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return [a.getsockname()[1], b.getsockname()[1]]


def _wait_until(ready: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + 60
    while not ready():
        assert time.monotonic() < deadline, f"{what} did not start"
        time.sleep(0.2)


@contextmanager
def single_node_slurm(folder: Path) -> Iterator[Path]:
    """Gives the value for SLURM_CONF."""
    if os.geteuid() or not all(map(shutil.which, ("slurmctld", "slurmd", "munged"))):
        pytest.skip("needs root, and the packages slurm-wlm and munge")
    configuration = folder / "slurm.conf"
    configuration.write_text(CONFIGURATION.format(folder=folder, ports=_free_ports()))
    (folder / "munge.key").write_bytes(os.urandom(32))
    environment = os.environ | {"SLURM_CONF": str(configuration)}

    def start(command: str) -> None:
        # The daemons listen on their host name's address, so they get the name localhost.
        words = ["unshare", "--uts", "sh", "-c", f"hostname localhost && exec {command}"]
        daemon = daemons.enter_context(subprocess.Popen(words, cwd=folder, env=environment))
        daemons.callback(daemon.terminate)

    def node_is_idle() -> bool:
        states = subprocess.run(["sinfo", "-ho", "%t"], env=environment, capture_output=True)
        return states.stdout.strip() == b"idle"

    with ExitStack() as daemons:
        files = "--key-file=munge.key --pid-file=munge.pid --seed-file=munge.seed"
        start(f"munged --foreground --force {files} --socket={folder}/munge.socket")
        _wait_until((folder / "munge.socket").exists, "munged")
        start("slurmctld -D")
        start("slurmd -D")
        _wait_until(node_is_idle, "Slurm")
        yield configuration
