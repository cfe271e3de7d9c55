"""Full disks, I/O errors, and the order of syncing and renaming."""

import errno
import os
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path
from signal import SIGKILL

import pytest

from tests.cli.robustness.faults import (
    OVERCOMMITTED,
    UNMAPPED,
    WATCH_MAPPING,
    fail,
    fail_every_other,
    fail_once,
    limit,
    signal_at,
    skip_unless_mappable,
)
from tests.cli.robustness.scene import (
    MIDWAY,
    SHARDS,
    assert_report_blames,
    shard,
    write_sparse_file,
)
from tests.support.model_folder import INDEX
from tests.support.tool import assert_mentions

FULL, BROKEN = os.strerror(errno.ENOSPC), os.strerror(errno.EIO)
NO_EXCHANGE = fail("flagged-rename", errno.EINVAL)


def in_private_mounts(tool, before, after=":"):
    """The tool between two shell commands, whose mounts nobody else sees."""
    probe = ["unshare", "-rm", "sh", "-c", before]
    if subprocess.run(probe, cwd=tool.cwd, capture_output=True).returncode:
        pytest.skip("mounting is not allowed here")
    script = tool.cwd / "mounted"
    body = f'{before} && "$@"; status=$?; {after}; exit $status'
    words = shlex.join(["unshare", "-rm", "sh", "-c", body, "sh", str(tool.executable)])
    script.write_text(f'#!/bin/sh\nexec {words} "$@"\n')
    script.chmod(0o755)
    return replace(tool, executable=script)


def test_free_space_is_checked_before_any_data_is_read(tool, either_scene, faults):
    scene = either_scene
    trap = fail("read", errno.EIO, scene.input_shard(1), after=MIDWAY)
    message = faults.into(tool, limit("space", 1_000_000), trap).refuse(*scene.arguments)
    scene.assert_failed(message, "space", "MB")
    assert not faults.struck("read")
    assert not scene.work.exists()


def test_resuming_needs_no_room_for_finished_shards(tool, scene, faults):
    tool.run(*scene.arguments, "--part", "1/1")
    faults.into(tool, limit("space", 1_000_000)).run(*scene.arguments, "--resume")
    scene.assert_published()


@pytest.mark.parametrize(
    ("call", "error", "name", "after"),
    [
        ("write", "ENOSPC", shard(3), MIDWAY // 2),
        ("write", "EDQUOT", shard(3), MIDWAY // 2),
        ("write", "EIO", shard(5), 0),
        ("write", "ENOSPC", "config.json", 0),
        ("write", "ENOSPC", INDEX, 0),
        ("write", "ENOSPC", "tokenizer.json", 0),
        ("close", "ENOSPC", shard(3), 0),
        ("sync", "EIO", shard(4), 0),
        ("read", "EIO", shard(2), 0),
        ("read", "EIO", shard(2), MIDWAY),
        ("read", "EIO", "config.json", 0),
        ("read", "EIO", "tokenizer.json", 0),
    ],
)
def test_a_failure_harms_nothing_and_can_be_resumed(
    tool, either_scene, faults, call, error, name, after
):
    scene, number = either_scene, getattr(errno, error)
    path = scene.source / name if call == "read" else scene.staged(name)
    failing = faults.into(tool, UNMAPPED, fail(call, number, str(path), after))
    scene.assert_failed(failing.refuse(*scene.arguments, "--sync"), os.strerror(number), name)
    tool.run(*scene.arguments, "--resume")
    scene.assert_published()


def failing_rename(scene):
    # An earlier output that was set aside can return only if the next rename works.
    rule = (fail_once if scene.earlier else fail)("rename", errno.EIO, f"{scene.output}$")
    return NO_EXCHANGE, rule


def test_a_failed_rename_leaves_the_earlier_output(tool, either_scene, faults):
    scene = either_scene
    scene.assert_failed(faults.into(tool, *failing_rename(scene)).refuse(*scene.arguments), BROKEN)


@pytest.mark.parametrize("mishap", ["failed rename", "failed sync", "kill"])
def test_a_mishap_in_publishing_loses_no_shard(tool, either_scene, faults, mishap):
    scene = either_scene
    assembled = str(scene.work / "new")
    rules, status = {
        "failed rename": (failing_rename(scene), 1),
        "failed sync": ([fail("sync", errno.EIO, assembled, after=4)], 1),
        "kill": ([signal_at("sync", SIGKILL, assembled, after=4)], -SIGKILL),
    }[mishap]
    faults.into(tool, *rules).run(*scene.arguments, "--sync", status=status)
    scene.assert_unpublished()
    tool.run(*scene.arguments, "--resume")
    scene.assert_published()
    assert scene.shards_resumed() == SHARDS


def test_a_kill_between_two_renames_loses_no_output(tool, scene, faults):
    """Without an atomic exchange, the earlier output is set aside. The next run puts it back."""
    scene.add_earlier_output()
    rules = NO_EXCHANGE, signal_at("rename", SIGKILL, f"{scene.output}$")
    faults.into(tool, *rules).run(*scene.arguments, status=-SIGKILL)
    tool.run(*scene.arguments, "--max-error", 0.001, status=3)
    scene.assert_unpublished()


@pytest.mark.parametrize("threads", [1, 8])
@pytest.mark.parametrize(
    ("rows", "rules"),
    [(1 << 10, ()), (1 << 14, ()), (1 << 14, (OVERCOMMITTED,))],
    ids=["small", "large enough to reserve", "reserved in name only"],
)
def test_a_real_disk_fills_midway(tool, faults, rows, rules, threads):
    """The check beforehand is deceived, as when another program fills the disk."""
    source = write_sparse_file(tool.cwd / "in.safetensors", (rows, 1 << 10))
    (tool.cwd / "disk").mkdir()
    mount = f"mount -t tmpfs -o size={rows // 2}k tmpfs disk"
    small = in_private_mounts(tool, mount, after="ls -A disk >listing")
    deceived = faults.into(small, limit("space", 1 << 40), WATCH_MAPPING, *rules)
    message = deceived.using("--report", "full.report.json").refuse(
        "quantize", source, "-o", "disk/out.safetensors", "--threads", threads
    )
    assert_mentions(message, FULL, "out.safetensors")
    assert_report_blames(tool.cwd / "full", FULL)
    assert (tool.cwd / "listing").read_text() == ""
    assert faults.struck("map") == (OVERCOMMITTED in rules and threads > 2)


def test_a_full_standard_output_is_an_error(tool, scene):
    for arguments in ("quantize", scene.source, "-o", "-"), ("inspect", scene.source), ("--help",):
        with Path("/dev/full").open("wb") as full:
            result = subprocess.run(
                tool.command(*arguments),
                env=tool.environment(),
                stdout=full,
                stderr=subprocess.PIPE,
            )
        assert result.returncode == 1, arguments
        assert_mentions(result.stderr.decode(), FULL)


def test_a_limit_on_file_size_is_an_error_and_not_a_signal(tool, scene):
    limited = replace(tool, executable=Path("prlimit"))
    message = limited.refuse(f"--fsize={MIDWAY // 2}", tool.executable, *scene.arguments)
    scene.assert_failed(message, os.strerror(errno.EFBIG))


def test_a_report_that_cannot_be_written_is_an_error(tool, scene, faults):
    (tool.cwd / "reports").mkdir()
    message = faults.into(tool, fail("write", errno.ENOSPC, "/reports/")).refuse(
        *scene.arguments, "--report", "reports/r.json"
    )
    assert_mentions(message, FULL, "r.json")
    assert list((tool.cwd / "reports").iterdir()) == []


def test_a_report_with_nowhere_to_go_fails_at_once(tool, scene):
    (tool.cwd / "file").touch()
    assert_mentions(tool.refuse(*scene.arguments, "--report", "file/r.json"), "file")
    scene.assert_unpublished()


HINDRANCES = {
    "short reads": limit("read", 4099, "/model"),
    "short writes": limit("write", 4099, ".partial"),
    "interrupted reads": fail_every_other("read", errno.EINTR, "model/"),
    "interrupted writes": fail_every_other("write", errno.EINTR, ".partial"),
    "no atomic exchange, as on NFS": NO_EXCHANGE,
    "no hard links, as on exFAT": fail("link", errno.EPERM),
    "no figure for free space": fail("space", errno.ENOSYS),
}


@pytest.mark.parametrize("hindrance", HINDRANCES)
def test_what_is_no_failure_changes_no_byte(tool, scene, faults, hindrance):
    scene.add_earlier_output()
    rule = HINDRANCES[hindrance]
    faults.into(tool, rule).run(*scene.arguments)
    assert faults.struck(rule.split()[0])
    scene.assert_published()


@pytest.mark.parametrize("rule", [UNMAPPED, fail("map", errno.ENODEV, ".partial")])
def test_a_large_output_needs_no_mapping(tool, faults, rule):
    skip_unless_mappable(tool.cwd)
    source = write_sparse_file(tool.cwd / "in.safetensors", (1 << 13, 1 << 10))
    output = faults.into(tool, rule).quantize(source, "--threads", 4, to="unmapped")
    assert faults.struck(rule.split()[0])
    assert output.read_bytes() == tool.quantize(source, "--threads", 4).read_bytes()


def test_a_read_only_cache(tool, scene):
    cached = in_private_mounts(tool, "mount --bind -o ro model model")
    cached.run(*scene.arguments)
    scene.assert_published()
    message = cached.refuse("quantize", scene.source / shard(1))
    assert_mentions(message, os.strerror(errno.EROFS), "-o")


def syncs_around_publishing(faults, output):
    """The names of what was synced before the output got its name, and the paths after."""
    events = faults.events()
    moment = max(n for n, event in enumerate(events) if event[::2] == ["rename", str(output)])
    before = {Path(event[1]).name for event in events[:moment] if event[0] == "sync"}
    before |= {Path(to).name for _, old, to in events[:moment] if to and Path(old).name in before}
    return before, {event[1] for event in events[moment:] if event[0] == "sync"}


@pytest.mark.parametrize("reason", ["--sync", "replacing", "replacing with kept shards"])
def test_data_is_synced_before_it_gets_its_name(tool, scene, faults, reason):
    options = ["--sync"] if reason == "--sync" else ["--resume"]
    if "kept" in reason:
        tool.run(*scene.arguments, "--part", "1/1")
    if "replacing" in reason:
        scene.add_earlier_output()
    faults.into(tool).run(*scene.arguments, *options)
    before, after = syncs_around_publishing(faults, scene.output)
    assert before >= scene.expected.keys()
    assert str(scene.output.parent) in after


def test_a_file_is_synced_before_it_replaces_another(tool, scene, faults):
    output = tool.quantize(scene.source / shard(1))
    faults.into(tool).run("quantize", scene.source / shard(2), "-o", output, "-f")
    (temporary,) = (event[1] for event in faults.events() if event[::2] == ["rename", str(output)])
    assert Path(temporary).name in syncs_around_publishing(faults, output)[0]


def test_a_new_output_does_not_wait_for_the_disk(tool, scene, faults):
    faults.into(tool).run(*scene.arguments)
    assert syncs_around_publishing(faults, scene.output) == (set(), set())
