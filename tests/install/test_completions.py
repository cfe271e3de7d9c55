"""The completions, as a real shell offers them after a Tab."""

import os
import pty
import re
import select
import shutil
import subprocess

import pytest

from tests.support.tool import MISUSE, ROOT

COMPLETIONS = ROOT / "data/completions"

# The command line of a shell, and the lines typed into it first.
SHELLS = {
    "bash": (
        "bash --norc",
        f"source '{COMPLETIONS}/fp8conv.bash'; bind 'set show-all-if-ambiguous on'; "
        "bind 'set completion-query-items -1'; bind 'set page-completions off'",
    ),
    "zsh": (
        "zsh -f",
        f"cp '{COMPLETIONS}/fp8conv.zsh' _fp8conv; fpath=($PWD $fpath); LISTMAX=500; "
        "unsetopt list_ambiguous; autoload -U compinit; compinit -uD",
    ),
}
WITH_CHOICES = [
    "for",
    "format",
    "scale",
    "scale-type",
    "layout",
    "round",
    "nonfinite",
    "split",
    "container",
]


def type_and_read(screen, keys):
    """What the shell shows up to its next prompt, which it also repeats after a list."""
    os.write(screen, keys.encode())
    shown = b""
    while b"ready>" not in shown:
        assert select.select([screen], [], [], 60)[0], f"no prompt after {shown}"
        shown += os.read(screen, 4096)
    return shown.partition(b"ready>")[0].decode()


@pytest.fixture(params=SHELLS)
def offered(request, tmp_path):
    """The words that are listed after typing a line and Tab, once in a test."""
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not installed")
    command, preparation = SHELLS[request.param]
    screen, device = pty.openpty()
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "TERM": "dumb"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), device)

    def complete(line):
        type_and_read(screen, f"{preparation}; PS1=rea''dy'> '\n")
        listing = type_and_read(screen, f"{line}\t").partition("\n")[2]
        return set(re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|\\", "", listing).split())

    words = ["setsid", "--ctty", *command.split()]
    with subprocess.Popen(words, cwd=tmp_path, env=environment, **streams) as process:
        yield complete
        process.kill()
    os.close(device)
    os.close(screen)


def long_options(text):
    return set(re.findall(r"--[a-z][-a-z]*", text))


def test_commands(offered):
    assert offered("fp8conv ") >= {"quantize", "dequantize", "convert", "swiglu", "verify"}


def test_options_are_those_of_the_man_page(offered):
    manual = (ROOT / "man/fp8conv.1").read_text().replace("\\-", "-")
    assert long_options(" ".join(offered("fp8conv quantize --"))) == long_options(manual)


@pytest.mark.parametrize("line", ["fp8conv quantize ", "fp8conv quantize a.npy -o "])
def test_files(offered, tmp_path, line):
    for name in "a.npy", "b.npz":
        (tmp_path / name).touch()
    assert offered(line) >= {"a.npy", "b.npz"}


def test_a_value_after_an_equals_sign(offered):
    assert offered("fp8conv quantize --format=mx") >= {"mxfp8", "mxfp6", "mxfp4"}


@pytest.mark.parametrize("option", WITH_CHOICES)
def test_every_value_offered_is_accepted(offered, tool, option):
    command = "swiglu" if option == "split" else "quantize"
    line = f"fp8conv {command} --{option} "
    values = offered(line)
    assert len(values) >= 2
    assert "nonsense" in tool.refuse(command, "absent", f"--{option}=nonsense", status=MISUSE)
    for value in values:
        assert "absent" in tool.refuse(command, "absent", f"--{option}={value}")
