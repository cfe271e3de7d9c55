"""A script that was written against a release keeps working, also on what that release stored."""

import pytest

from tests.cli.release.inputs import write_inputs
from tests.cli.release.outcome import (
    copy_inputs,
    describe_outputs,
    input_checksum,
    inputs_named,
    run_line,
)
from tests.cli.release.releases import all_releases
from tests.support.model_folder import fingerprint

RECORDS = {release: release.read_record() for release in all_releases()}
LINES = [
    pytest.param(release, line, id=f"{release.version}: {line.removeprefix('fp8conv ')}")
    for release, (_, outcomes) in RECORDS.items()
    for line in outcomes
]


@pytest.fixture(scope="module")
def shared_inputs(tmp_path_factory):
    return write_inputs(tmp_path_factory.mktemp("inputs"))


@pytest.mark.parametrize("release", RECORDS, ids=lambda release: release.version)
def test_the_record_has_every_line_of_the_table(release):
    _, outcomes = RECORDS[release]
    assert list(outcomes) == release.lines()


@pytest.mark.parametrize(("release", "line"), LINES)
def test_a_line_does_what_it_did(tool, shared_inputs, release, line):
    input_checksums, outcomes = RECORDS[release]
    recorded = outcomes[line]
    available = release.inputs(shared_inputs)
    inputs = inputs_named(line, {name: available[name] for name in input_checksums})
    for name, path in inputs.items():
        assert input_checksum(path) == input_checksums[name], f"the test's input {name} has changed"
    copy_inputs(tool.cwd, inputs)
    before = fingerprint(tool.cwd)

    result = run_line(tool, line)

    assert result.returncode == recorded["exit"], result.stderr
    found = describe_outputs(tool.cwd, before)
    assert found["files"].keys() == recorded["files"].keys()
    for name, tensors in recorded["files"].items():
        assert found["files"][name] == tensors, name
    assert found["reports"].keys() == recorded["reports"].keys()
    for name, keys in recorded["reports"].items():
        assert {path: found["reports"][name].get(path) for path in keys} == keys, name
