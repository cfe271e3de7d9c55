"""Real overlays, FUSE mounts and volumes, and what cannot be removed or replaced."""

import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from tests.cli.robustness.faults import pause_at, paused
from tests.cli.robustness.scene import MIDWAY, SHARDS, shard, write_small_file
from tests.support.model_folder import fingerprint
from tests.support.tool import HANG_SECONDS, assert_mentions

NOBODY = 65534

# Without xino, files and folders have different device numbers.
OVERLAY = """
mkdir -p disk lower memory && mount -t tmpfs none memory && mkdir memory/upper memory/work &&
mount -t overlay none -o lowerdir=lower,upperdir=memory/upper,workdir=memory/work,xino=off disk
"""
FUSE = "mkdir -p disk lower && bindfs lower disk && trap 'umount -l disk' EXIT"


def shell(tool, mount, script):
    """Runs a script, with the tool as $FP8, among mounts that nobody else sees."""

    def run(text):
        return subprocess.run(
            ["unshare", "-rm" if os.geteuid() else "-m", "sh", "-ec", text],
            cwd=tool.cwd,
            env=tool.environment() | {"FP8": str(tool.executable)},
            capture_output=True,
            text=True,
            timeout=HANG_SECONDS,
        )

    probe = run(mount)
    if probe.returncode:
        pytest.skip(f"cannot mount here: {probe.stderr.strip()}")
    result = run(f"{mount}\n{script}")
    assert result.returncode == 0, result.stderr
    return result


def bound_by_permissions(tool):
    """Root is, once it has lost its capabilities."""
    if os.geteuid():
        return tool
    script = tool.cwd / "bound"
    script.write_text(
        f'#!/bin/sh\nexec setpriv --bounding-set=-all --inh-caps=-all "{tool.executable}" "$@"\n'
    )
    script.chmod(0o755)
    return replace(tool, executable=script)


def give_away(folder: Path):
    try:
        for path in folder, *folder.rglob("*"):
            os.chown(path, NOBODY, NOBODY)
    except OSError:
        pytest.skip("only root can make another user's files")


@pytest.mark.parametrize("mount", [OVERLAY, FUSE], ids=["overlay", "FUSE"])
def test_replacing_again_and_again_leaves_only_the_last_output(tool, scene, mount):
    other = shutil.copytree(scene.source, tool.cwd / "other")
    (other / "notes.txt").write_text("only here")
    script = f"""
        run() {{ "$FP8" quantize -qf --no-report -o disk/out "$@"; ls -A disk; }}
        run other; run model --search; run model; cp -r disk/out out
        "$FP8" quantize -q --no-report model/{shard(1)} -o disk/one; ls -A disk
    """
    result = shell(tool, mount, script)
    assert (result.stdout.split(), result.stderr) == (["out"] * 3 + ["one", "out"], "")
    scene.assert_published()


def test_an_output_in_a_lower_layer_is_replaced(tool, scene):
    scene.add_earlier_output()
    (tool.cwd / "lower").mkdir()
    scene.output.rename(tool.cwd / "lower/out")
    shell(tool, OVERLAY, '"$FP8" quantize -qf model -o disk/out; cp -r disk/out out')
    scene.assert_published()


def test_an_earlier_output_that_is_still_open_on_fuse(tool, scene):
    script = f"""
        run() {{ "$FP8" quantize model -qf --no-report -o disk/out "$@"; }}
        run --format e5m2; exec 3<disk/out/{shard(1)}
        run --format nvfp4; run; cp -r disk/out out
        exec 3<&-; run 2>&1; ls -A disk
    """
    result = shell(tool, FUSE, script)
    assert_mentions(result.stderr, "warning", ".out.partial", "cannot remove")
    assert result.stdout == "out\n"
    scene.assert_published()


def test_a_mount_in_the_work_folder_is_not_emptied(tool, scene):
    (scene.work / "new/data").mkdir(parents=True)
    mount = "mount --bind model .out.partial/new/data"
    assert_mentions(shell(tool, mount, '"$FP8" quantize model -q -o out').stderr, "mount point")
    assert fingerprint(scene.source) == scene.original
    assert fingerprint(scene.output) == scene.expected


@pytest.mark.parametrize("options", [(), ("--resume",)], ids=str)
@pytest.mark.parametrize("name", ["new", "old", "shard"])
def test_what_cannot_be_removed_is_neither_published_nor_in_the_way(tool, scene, name, options):
    scene.add_earlier_output()
    stuck = scene.staged(shard(1)) if name == "shard" else scene.work / name
    stuck.mkdir(parents=True)
    (stuck / "stale.safetensors").write_text("another model's")
    give_away(stuck)
    bound = bound_by_permissions(tool)
    for _ in range(2):
        message = bound.run(*scene.arguments, "-q", *options).stderr
        assert_mentions(message, "warning", "stale.safetensors", "cannot remove")
        assert fingerprint(scene.output) == scene.expected
        shutil.rmtree(scene.output)
    tool.run(*scene.arguments)
    scene.assert_published()


def test_a_read_only_subfolder_of_the_earlier_output_goes_too(tool, scene):
    (scene.source / "extras").mkdir()
    scene.add_earlier_output()
    (scene.output / "extras").mkdir()
    (scene.output / "extras/notes.txt").write_text("old")
    (scene.output / "extras").chmod(0o555)
    assert bound_by_permissions(tool).run(*scene.arguments, "-q").stderr == ""
    scene.assert_published()


def test_another_users_work_folder_is_moved_once_it_is_idle(tool, scene, faults):
    bound = bound_by_permissions(tool)
    rule = pause_at("read", f"{scene.source}/model-", after=2 * MIDWAY)
    with paused(faults.into(tool, rule), *scene.arguments, "--part", "1/1"):
        give_away(scene.work)
        assert_mentions(bound.refuse(*scene.arguments), "another user", scene.work.name)
    assert_mentions(bound.run(*scene.arguments, "-q").stderr, "warning", ".out.partial-1")
    assert fingerprint(scene.output) == scene.expected
    assert len(list(tool.cwd.glob(".out.partial-1/*.record"))) == SHARDS


@pytest.mark.parametrize("output", [".", "./", "../out", "../link"])
def test_the_working_directory_is_not_replaced(tool, either_scene, output):
    scene = either_scene
    scene.output.mkdir(exist_ok=True)
    (tool.cwd / "link").symlink_to("out")
    before = fingerprint(tool.cwd)
    message = replace(tool, cwd=scene.output).refuse("quantize", scene.source, "-fo", output)
    assert_mentions(message, "working directory")
    assert fingerprint(tool.cwd) == before


def test_nor_is_a_folder_that_holds_it(tool, scene):
    scene.add_earlier_output()
    for model in scene.source, scene.output:
        (model / "extras").mkdir()
    inside = replace(tool, cwd=scene.output / "extras")
    assert_mentions(inside.refuse(*scene.arguments), "working directory")
    scene.assert_unpublished()


def test_a_finished_output_is_accepted_from_inside(tool, scene):
    tool.run(*scene.arguments)
    replace(tool, cwd=scene.output).run("quantize", scene.source, "-o", ".", "--resume")
    scene.assert_published()


@pytest.mark.parametrize(
    "mount",
    [
        "mount -t tmpfs none disk",
        "mount -t tmpfs none disk && mkdir disk/lost+found",
        "mount --bind lower disk",
    ],
    ids=["empty", "formatted", "bound"],
)
def test_a_mount_point_is_refused_with_advice_that_works(tool, scene, mount):
    script = """
        "$FP8" quantize model -f -o disk || echo $?
        "$FP8" quantize model -q -o disk/out; cp -r disk/out out
    """
    result = shell(tool, f"mkdir -p disk lower && {mount}", script)
    assert result.stdout == "1\n"
    assert_mentions(result.stderr, "mount point", "inside it")
    scene.assert_published()


def test_a_mounted_file_is_refused(tool):
    write_small_file(tool.cwd / "in.safetensors")
    mount = "touch real out.npz && mount --bind real out.npz"
    result = shell(tool, mount, '"$FP8" quantize in.safetensors -fo out.npz || echo $?')
    assert result.stdout == "1\n"
    assert_mentions(result.stderr, "mount point")


def test_a_batch_fills_a_volume_beside_which_nothing_can_be_written(tool):
    inputs = [write_small_file(tool.cwd / f"{name}.safetensors") for name in "ab"]
    volume = tool.cwd / "mnt/volume"
    volume.mkdir(parents=True)
    volume.parent.chmod(0o555)
    bound_by_permissions(tool).run("quantize", *inputs, "-o", volume)
    volume.parent.chmod(0o755)
    assert fingerprint(volume).keys() == {"a.safetensors", "b.safetensors", "fp8conv.report.json"}


@pytest.mark.parametrize("name", ["lost+found", ".Trash-1000", "System Volume Information"])
def test_a_model_at_a_volumes_root(tool, scene, name):
    (scene.source / name).mkdir(mode=0)
    (scene.source / ".nfs000000000012abcd00000001").write_text("removed, but open somewhere")
    bound = bound_by_permissions(tool)
    bound.run("verify", scene.source)
    assert_mentions(bound.run(*scene.arguments).stderr, "left out", name)
    (scene.source / name).rmdir()
    scene.assert_published()
