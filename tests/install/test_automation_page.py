"""The recipes of docs/automation.md."""

import shutil

import pytest

from tests.install.recipes import SAMPLE, code_blocks, path_with, shell
from tests.install.slurm import single_node_slurm
from tests.support.model_folder import fingerprint
from tests.support.tool import parse_strictly, read_report

SAMPLE_SHARDS = 3


def follow(tool, script, status=0, **variables):
    defaults = {"PATH": path_with(tool.executable), "MODEL": SAMPLE, "OUTPUT": "my model"}
    shell(script, tool.cwd, status, **defaults | variables)
    return tool.cwd / "my model"


def assert_made_of_parts(tool, output):
    assert fingerprint(output) == fingerprint(tool.quantize(SAMPLE))
    assert read_report(output)["inputs"][0]["shards_resumed"] == SAMPLE_SHARDS


def test_the_ci_step_passes_and_can_be_retried(tool):
    (script,) = code_blocks("automation.md", "In CI")
    follow(tool, script)
    assert fingerprint(follow(tool, script)) == fingerprint(tool.quantize(SAMPLE))
    assert (tool.cwd / "report.html").exists()


def test_the_ci_step_stops_a_model_over_budget(tool):
    (script,) = code_blocks("automation.md", "In CI")
    assert not follow(tool, script.replace("0.05", "0.01"), status=3).exists()
    assert parse_strictly((tool.cwd / "report.json").read_text())["status"] == "over_budget"
    assert (tool.cwd / "report.html").exists()


def test_the_batch(tool):
    follow(tool, *code_blocks("automation.md", "Batches"))
    assert len(read_report(tool.cwd / "converted")["inputs"]) == SAMPLE_SHARDS


@pytest.mark.skipif(not shutil.which("parallel"), reason="GNU parallel is not installed")
def test_gnu_parallel(tool):
    assert_made_of_parts(tool, follow(tool, *code_blocks("automation.md", "GNU parallel")))


@pytest.mark.slow
def test_slurm(tool, tmp_path_factory):
    job, submission = code_blocks("automation.md", "Slurm")
    (tool.cwd / "quantize.sbatch").write_text(job)
    with single_node_slurm(tmp_path_factory.mktemp("slurm")) as configuration:
        output = follow(tool, submission, SLURM_CONF=configuration)
    assert_made_of_parts(tool, output)
    assert len(list(tool.cwd.glob("*.part-?-of-4.report.json"))) == 4
