"""Records what a released executable does, for every later one to be held to.

    python3 -m tests.cli.release.record EXECUTABLE

First put commands.txt and stored.txt, with what that release adds, and a copy of include/ into
data/releases/VERSION, and client_VERSION.c beside this file. A record is never written again.
"""

import argparse
import re
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from tests.cli.release.inputs import write_inputs
from tests.cli.release.outcome import (
    copy_inputs,
    describe_outputs,
    input_checksum,
    inputs_named,
    run_line,
)
from tests.cli.release.releases import Release, all_releases
from tests.support.model_folder import fingerprint
from tests.support.tool import Tool


def require_every_option(tool: Tool) -> None:
    usage = tool.run("--help").stdout
    offered = re.findall(r"--[a-z][a-z-]*|(?<=^  )-\w|(?<=^  fp8conv )\w+", usage, re.MULTILINE)
    used = {word for r in all_releases() for line in r.lines() for word in line.split()}
    if unused := set(offered) - used:
        sys.exit(f"no commands.txt uses {' '.join(sorted(unused))}")


def record_line(tool: Tool, line: str, inputs: dict[str, Path]) -> dict:
    copy_inputs(tool.cwd, inputs_named(line, inputs))
    before = fingerprint(tool.cwd)
    result = run_line(tool, line)
    # A mistyped line would otherwise be recorded as a failure, and cover nothing.
    intended = int(line.partition("# exit ")[2] or 0)
    if result.returncode != intended:
        sys.exit(f"{line}\nexit {result.returncode}, not {intended}\n{result.stderr}")
    return {"exit": result.returncode} | describe_outputs(tool.cwd, before)


def in_empty_folder(tool: Tool) -> Tool:
    return replace(tool, cwd=Path(tempfile.mkdtemp(dir=tool.cwd)))


def write_stored_files(tool: Tool, release: Release, inputs: dict[str, Path]) -> None:
    shutil.rmtree(release.stored, ignore_errors=True)
    release.stored.mkdir()  # an input too, so each line finds the folder there
    for line in release.lines("stored.txt"):
        writer = in_empty_folder(tool)
        record_line(writer, line, inputs)
        shutil.copytree(writer.cwd / release.stored.name, release.stored, dirs_exist_ok=True)


def record(tool: Tool) -> None:
    release = Release(tool.run("--version").stdout.split()[1])
    if release.record_path.exists():
        sys.exit(f"{release.version} is recorded already")
    require_every_option(tool)
    inputs = release.inputs(write_inputs(tool.cwd / "inputs"))
    write_stored_files(tool, release, inputs)
    outcomes = {line: record_line(in_empty_folder(tool), line, inputs) for line in release.lines()}
    used = inputs_named(" ".join(outcomes), inputs)
    release.write_record({name: input_checksum(path) for name, path in used.items()}, outcomes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("executable", type=Path)
    with tempfile.TemporaryDirectory() as scratch:
        record(Tool(parser.parse_args().executable.resolve(), Path(scratch)))
