"""--part spreads one model over processes."""

import errno
import shutil
import subprocess
from signal import SIGKILL

import pytest

from tests.cli.robustness.faults import fail, pause_at, paused, signal_at
from tests.cli.robustness.scene import LLAMA, MIDWAY, SHARDS, weights
from tests.support.model_folder import fingerprint, read_folder, shard_name, write_folder
from tests.support.tensor import Tensor
from tests.support.tool import HANG_SECONDS, MISUSE, assert_mentions, parse_strictly, read_report


def converted_by(output, part, count):
    """The input bytes of each tensor that this part converted."""
    path = output.with_name(f"{output.name}.part-{part}-of-{count}.report.json")
    tensors = parse_strictly(path.read_text())["tensors"]
    return {t["name"]: t["bytes_in"] for t in tensors if t["action"] == "quantized"}


@pytest.mark.parametrize("count", [2, 4, SHARDS + 2])
def test_parts_cover_every_tensor_once(tool, scene, count):
    names = []
    for part in range(count, 0, -1):
        tool.run(*scene.arguments, "--part", f"{part}/{count}")
        scene.assert_unpublished()
        names += converted_by(scene.output, part, count)
    assert sorted(names) == sorted(name for name in LLAMA.shapes() if "_proj" in name)
    tool.run(*scene.arguments, "--resume")
    scene.assert_published()
    assert scene.shards_resumed() == SHARDS
    assert len(read_report(scene.output)["tensors"]) == len(LLAMA.shapes())


def test_shares_are_balanced_by_size(tool):
    """Neither halves nor alternate shards would be even."""
    rows = 60, 10, 30, 10, 5, 5
    shards = [{f"layer{n}.weight": weights((count, 1024))} for n, count in enumerate(rows)]
    source = write_folder(tool.cwd / "model", shards, LLAMA.config())
    for part in 1, 2:
        tool.run("quantize", source, "-o", "out", "--part", f"{part}/2")
        assert sum(converted_by(tool.cwd / "out", part, 2).values()) == pytest.approx(
            60 * 1024 * 2, rel=0.1
        )


def test_keep_above_measures_a_share_and_its_partners_only(tool, faults):
    """Shards 1 and 2 are one fused set, in which only the up is over the limit."""
    names = ["0.mlp.gate_proj", "0.mlp.up_proj", "0.mlp.down_proj", "1.mlp.down_proj"]
    tensors = [weights((64, 1024), seed) for seed in range(4)]
    tensors[1] = Tensor.of("BF16", [[448] + [272] * 1023] * 64)
    shards = [{f"model.layers.{n}.weight": t} for n, t in zip(names, tensors, strict=True)]
    source = write_folder(tool.cwd / "model", shards, LLAMA.config())
    arguments = "quantize", source, "-o", "out", "--keep-above", "0.04"

    def without(*numbers):
        return faults.into(
            tool, *(fail("read", errno.EIO, shard_name(n, 4), 9999) for n in numbers)
        )

    for part, unread in {1: (3, 4), 2: (3, 4), 3: (1, 2, 4), 4: (1, 2, 3)}.items():
        without(*unread).run(*arguments, "--part", f"{part}/4")
    without(1, 2, 3, 4).run(*arguments, "--resume")
    whole = tool.quantize(source, "--keep-above", "0.04")
    assert fingerprint(tool.cwd / "out") == fingerprint(whole)
    assert [name for name in read_folder(whole) if "_scale" in name and "down" not in name] == []
    assert "Input/output" in without(3).refuse(*arguments, "-f")


@pytest.mark.skipif(not shutil.which("parallel"), reason="GNU parallel is not installed")
@pytest.mark.parametrize("options", [(), ("--scale", "tensor"), ("--format", "nvfp4")], ids=str)
def test_under_gnu_parallel(tool, scene, options):
    tool = tool.using(*options)
    scene.expected = fingerprint(tool.quantize(scene.source))
    command = tool.command(*scene.arguments, "--part", "{}/4")
    subprocess.run(
        ["parallel", "--jobs", "4", "--quote", *command, ":::", *"1234"],
        env=tool.environment(),
        check=True,
        timeout=HANG_SECONDS,
    )
    tool.run(*scene.arguments, "--resume")
    scene.assert_published()
    assert scene.shards_resumed() == SHARDS


def test_the_final_run_makes_up_for_a_lost_part(tool, scene, faults):
    tool.run(*scene.arguments, "--part", "1/3")
    rule = signal_at("read", SIGKILL, f"{scene.source}/model-", after=MIDWAY)
    faults.into(tool, rule).run(*scene.arguments, "--part", "2/3", status=-SIGKILL)
    tool.run(*scene.arguments, "--resume")
    scene.assert_published()
    assert 0 < scene.shards_resumed() < SHARDS


def test_a_requeued_part_keeps_its_shards(tool, scene, faults):
    tool.run(*scene.arguments, "--part", "1/2")
    trap = signal_at("read", SIGKILL, f"{scene.source}/model-", after=2 * MIDWAY)
    faults.into(tool, trap).run(*scene.arguments, "--part", "1/2", "--resume")
    scene.assert_unpublished()


@pytest.mark.parametrize("intruder", [(), ("--resume",), ("--part", "1/2")], ids=str)
def test_a_running_part_admits_only_other_parts(tool, scene, faults, intruder):
    rule = pause_at("read", f"{scene.source}/model-", after=2 * MIDWAY)
    with paused(faults.into(tool, rule), *scene.arguments, "--part", "1/2") as first:
        tool.run(*scene.arguments, "--part", "2/2")
        assert_mentions(tool.refuse(*scene.arguments, *intruder), "another")
    assert first.status == 0, first.message
    tool.run(*scene.arguments, "--resume")
    scene.assert_published()
    assert scene.shards_resumed() == SHARDS


def test_a_failing_part_leaves_the_others_work(tool, scene):
    tool.run(*scene.arguments, "--part", "1/2")
    tool.run(*scene.arguments, "--part", "2/2", "--max-error", 0.001, status=3)
    tool.run(*scene.arguments, "--resume")
    scene.assert_published()
    assert scene.shards_resumed() >= SHARDS // 2


@pytest.mark.parametrize("part", ["0/2", "3/2", "1/0", "1", "1/2/3", "-1/2", "a/b", "1/2x", ""])
def test_a_wrong_part_is_misuse(tool, scene, part):
    assert_mentions(tool.refuse(*scene.arguments, "--part", part, status=MISUSE), "--part")


def test_standard_output_cannot_be_shared(tool, scene):
    message = tool.refuse("quantize", scene.source, "-o", "-", "--part", "1/2", status=MISUSE)
    assert_mentions(message, "--part")
