"""Signals, closed pipes, and inputs that change during a run."""

import fcntl
import os
import select
import socket
import subprocess
import time
from signal import SIGHUP, SIGINT, SIGKILL, SIGPIPE, SIGTERM

import pytest

from tests.cli.robustness.faults import (
    WATCH_MAPPING,
    limit,
    pause_at,
    paused,
    signal_at,
    skip_unless_mappable,
    start,
)
from tests.cli.robustness.scene import (
    MIDWAY,
    assert_report_blames,
    shard,
    weights,
    write_sparse_file,
)
from tests.support.model_folder import fingerprint
from tests.support.tool import FAILED, HANG_SECONDS, assert_mentions

POLITE = pytest.mark.parametrize("signal", [SIGINT, SIGTERM, SIGHUP], ids=lambda s: s.name)


@POLITE
def test_a_signal_is_reported_and_passed_on(tool, either_scene, faults, signal):
    scene = either_scene
    rule = signal_at("read", signal, scene.input_shard(2), after=MIDWAY)
    message = faults.into(tool, rule).refuse(*scene.arguments, "--threads", 1, status=-signal)
    scene.assert_failed(message, signal.name)
    tool.run(*scene.arguments, "--resume")
    scene.assert_published()


@pytest.mark.parametrize("threads", [1, 4], ids=["written", "mapped"])
def test_a_signal_leaves_no_part_of_a_file(tool, faults, threads):
    if threads > 1:
        skip_unless_mappable(tool.cwd)
    source = write_sparse_file(tool.cwd / "in.safetensors", (1 << 14, 1 << 12))
    rule = signal_at("read", SIGTERM, source.name, after=32 << 20)
    stopped = faults.into(tool, rule, WATCH_MAPPING)
    # This budget has no room to map the input, so there are reads to count.
    options = "--no-report", f"--threads={threads}", f"--memory={8 * threads}M"
    stopped.refuse("quantize", source, *options, status=-SIGTERM)
    assert faults.struck("map") == (threads > 1)
    assert list(tool.cwd.iterdir()) == [source]


@pytest.mark.parametrize("other", [SIGTERM, SIGHUP], ids=lambda s: s.name)
def test_one_ctrl_c_with_another_signal_is_a_clean_stop(tool, faults, other):
    """A wrapper answers the same Ctrl-C with its own signal, and either may be handled first."""
    source = tool.write({"a.weight": weights((512, 512))})
    rules = signal_at("write", other, ".partial"), signal_at("close", SIGINT, ".partial")
    stopped = faults.into(tool, *rules)
    message = stopped.refuse("quantize", source, "--no-report", "--threads=1", status=-other)
    assert faults.struck("close")
    assert_mentions(message, other.name)
    assert list(tool.cwd.iterdir()) == [source]


def test_a_second_ctrl_c_does_not_wait(tool, faults):
    source = tool.write({"a.weight": weights((512, 512))})
    rules = [signal_at(call, SIGINT, ".partial") for call in ("write", "close")]
    ending = faults.into(tool, *rules).run("quantize", source, "--threads=1", status=-SIGINT)
    assert faults.struck("close")
    assert not ending.stderr


def test_a_signal_ends_a_batch(tool, scene, faults):
    rule = signal_at("read", SIGINT, scene.input_shard(1), after=MIDWAY)
    inputs = map(scene.input_shard, (1, 2, 3))
    faults.into(tool, rule).refuse("quantize", *inputs, "-o", "batch", status=-SIGINT)
    assert not (tool.cwd / "batch" / shard(3)).exists()


@POLITE
def test_a_signal_ends_the_wait_for_a_silent_pipe(tool, scene, signal):
    output = tool.cwd / "out.safetensors"
    with start(tool, "quantize", "-o", output, stdin=subprocess.PIPE) as process:
        try:
            # More than a pipe holds, so the run is under way when this returns.
            process.stdin.write((scene.source / shard(1)).read_bytes()[:-1000])
            process.stdin.flush()
            process.send_signal(signal)
            assert process.wait(HANG_SECONDS / 10) == -signal
        finally:
            process.kill()
    assert not output.exists()
    assert_report_blames(output, signal.name)


def test_a_signal_ends_the_wait_for_a_reader(tool, scene):
    with start(tool, "quantize", scene.source, "-o", "-") as process:
        try:
            process.stdout.read(100_000)
            process.terminate()
            assert process.wait(HANG_SECONDS / 10) == -SIGTERM
        finally:
            process.kill()


def pipe_with_half_empty_pages():
    reader, writer = os.pipe()
    page = os.sysconf("SC_PAGESIZE")
    for _ in range(fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 1 << 20) // page * 15 // 32):
        os.write(writer, b"x")
        os.write(writer, bytes(page))
    return reader, writer


def socket_pair():
    return [end.detach() for end in socket.socketpair()]


@pytest.mark.parametrize(
    ("connect", "what"),
    [
        (pipe_with_half_empty_pages, "-o -"),
        (pipe_with_half_empty_pages, "--report /dev/fd/1"),
        (socket_pair, "-o -"),
    ],
)
def test_a_signal_ends_the_wait_at_a_full_stream(tool, connect, what):
    source = tool.write({f"{n}.weight": weights((8, 64)) for n in range(3000)})
    reader, writer = connect()
    with tool.start("quantize", source, *what.split(), stdout=writer) as process:
        try:
            while select.select([], [writer], [], 0)[1]:
                assert process.poll() is None
                time.sleep(0.01)
            process.terminate()
            assert process.wait(HANG_SECONDS / 10) == -SIGTERM
        finally:
            process.kill()
            os.close(reader)
            os.close(writer)


@pytest.mark.parametrize(
    ("options", "there"),
    [(["-o", "pipe"], "pipe"), (["-o", "out.safetensors", "--report", "pipe"], "out.safetensors")],
    ids=["output", "report"],
)
def test_a_signal_ends_the_wait_for_a_named_pipe_to_be_opened(tool, scene, faults, options, there):
    os.mkfifo(tool.cwd / "pipe")
    watched = faults.into(tool, limit("read", 1 << 30, scene.input_shard(1)))
    with start(watched, "quantize", scene.input_shard(1), *options) as process:
        try:
            while not (faults.struck("read") and (tool.cwd / there).exists()):
                assert process.poll() is None
                time.sleep(0.01)
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.5)
            process.terminate()
            assert process.wait(HANG_SECONDS / 10) == -SIGTERM
        finally:
            process.kill()


def test_a_closed_pipe_ends_the_run(tool, scene):
    with start(tool, "quantize", scene.source, "-o", "-") as process:
        process.stdout.read(8)
        process.stdout.close()
        assert process.wait(HANG_SECONDS) == -SIGPIPE


def test_under_nohup_a_hangup_is_ignored(tool, scene, faults):
    hung_up = faults.into(tool, signal_at("read", SIGHUP, scene.input_shard(2), after=MIDWAY))
    command = ["nohup", *tool.command(*scene.arguments)]
    subprocess.run(command, env=hung_up.environment(), capture_output=True, check=True)
    assert faults.struck("read")
    scene.assert_published()


@pytest.mark.parametrize("moment", ["read", "sync", "rename"])
def test_a_kill_publishes_nothing(tool, either_scene, faults, moment):
    scene = either_scene
    where = {
        "read": (scene.input_shard(3), MIDWAY),
        "sync": ("", 2),
        "rename": (f"{scene.output}$",),
    }
    rule = signal_at(moment, SIGKILL, *where[moment])
    faults.into(tool, rule).run(*scene.arguments, "--sync", status=-SIGKILL)
    scene.assert_unpublished()
    assert fingerprint(scene.source) == scene.original
    tool.run(*scene.arguments)
    scene.assert_published()


def overwrite(path):
    with path.open("r+b") as file:
        file.seek(-2, os.SEEK_END)
        file.write(b"\x80\x3f")


def overwrite_and_backdate(path):
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # the clock may be coarse
        overwrite(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "shrinks": lambda path: os.truncate(path, MIDWAY),
    "grows": lambda path: os.truncate(path, 4 * MIDWAY),
    "is overwritten": overwrite,
    "is overwritten, with its time set back": overwrite_and_backdate,
}


@pytest.mark.parametrize("change", CHANGES)
def test_an_input_that_changes_fails_the_run(tool, either_scene, faults, change):
    scene = either_scene
    rule = pause_at("read", scene.input_shard(3), after=MIDWAY // 2)
    with paused(faults.into(tool, rule), *scene.arguments, "--threads", 1) as ending:
        CHANGES[change](scene.source / shard(3))
    assert ending.status == FAILED
    scene.original = fingerprint(scene.source)
    scene.assert_failed(ending.message, shard(3), "changed")


def test_new_links_and_permissions_are_no_change(tool, scene, faults):
    rule = pause_at("read", scene.input_shard(3), after=MIDWAY)
    with paused(faults.into(tool, rule), *scene.arguments) as ending:
        os.link(scene.source / shard(3), tool.cwd / "backup")
        (scene.source / shard(4)).chmod(0o400)
    assert ending.status == 0, ending.message
    scene.assert_published()


def test_a_shard_replaced_after_its_header_was_read(tool, scene, faults):
    """A download renames a new file into place. Going on is right only with the old contents."""
    rule = pause_at("read", scene.input_shard(1), after=MIDWAY)
    with paused(faults.into(tool, rule), *scene.arguments, "--threads", 1) as ending:
        old = scene.source / shard(6)
        new = tool.cwd / "download"
        new.write_bytes(old.read_bytes()[:-MIDWAY] + bytes(MIDWAY))
        new.rename(old)
    if ending.status == 0:
        scene.assert_published()
    else:
        assert_mentions(ending.message, shard(6), "changed")
        scene.assert_unpublished()


def test_a_pipe_that_ends_early(tool, scene):
    output, data = tool.cwd / "out.safetensors", (scene.source / shard(1)).read_bytes()
    with start(tool, "quantize", "-o", output, stdin=subprocess.PIPE) as process:
        message = process.communicate(data[:MIDWAY], HANG_SECONDS)[1].decode()
    assert process.returncode == FAILED
    assert_mentions(message.replace(",", ""), MIDWAY)
    assert not output.exists()
