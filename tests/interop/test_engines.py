"""A few architectures of each kind in the engines' own loaders. scripts/engines checks them all."""

import os

import pytest

from tests.engines import catalog
from tests.engines.__main__ import RECIPES
from tests.engines.folders import in_zoo_process
from tests.engines.pool import run_cases

SERVED = (
    "llama llama+ragged granitemoe gpt_oss qwen3_vl_moe qwen3_5+mtp gemma4+moe deepseek_v32+mtp"
)
CASES = {
    "transformers": [
        *(f"served/{name}" for name in f"{SERVED} llama+f16 llama4 mixtral".split()),
        *(f"tiny/{name}" for name in ("bart", "blip", "mllama", "nomic_bert", "t5gemma")),
    ],
    "vllm": [f"served/{name}" for name in f"{SERVED} llama4 mistral3".split()],
    "sglang": [f"served/{name}" for name in SERVED.split()],
}


def answers_of(command, engine, cases, cache, recipes="row,nvfp4,fp8"):
    answers = {}
    in_zoo_process("build", *cases)
    jobs = min(len(os.sched_getaffinity(0)), len(cases), 4)
    run_cases((command, engine, cache, recipes), cases, jobs, answers.__setitem__)
    assert answers.keys() == set(cases)
    return answers


@pytest.mark.parametrize("engine", CASES)
def test_nothing_loads_wrongly_unannounced(engine, tmp_path):
    answers = answers_of("check", engine, CASES[engine], tmp_path)
    assert not {case: answer["faults"] for case, answer in answers.items() if answer["faults"]}
    assert all(answer["counts"].get("loads") for answer in answers.values())


@pytest.mark.parametrize("engine", CASES)
def test_the_catalog_is_what_the_loader_does(engine, tmp_path):
    """Each engine fails on some form of this model, so this also shows that faults are seen."""
    case = "served/gemma4+moe"
    answer = answers_of("derive", engine, [case], tmp_path, RECIPES)[case]
    derived = catalog.Profile.parse(answer["profile"])
    (stored,) = (profile for profile in catalog.read(engine) if case in profile.cases)
    assert answer["version"] == catalog.version_of(engine)
    assert derived.fails
    assert (derived.loads, derived.fails) == (stored.loads, stored.fails)
