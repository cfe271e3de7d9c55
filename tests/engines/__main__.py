"""Derives data/architectures from the engines' own loaders, or checks fp8conv against them."""

import argparse
import fnmatch
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.engines import catalog, tables
from tests.engines.catalog import Profile
from tests.engines.diffusion.start import ENGINES, run_diffusion
from tests.engines.folders import CACHE, ZOOS, in_zoo_process
from tests.engines.pool import Answer, run_cases

RECIPES = "row,tensor,block,group,mxfp8,mxfp6,nvfp4,mxfp4,int8,int4,fp8,gpt-oss,mixes"
# Their faults are those of a size or a type, which src/arch/verdict.c knows for any architecture.
ONLY_CHECKED = "served/llama+f16", "served/llama+ragged", "served/qwen3_moe+ragged"
SAVE_EVERY = 20  # models, so that a run that is stopped keeps most of its work


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/engines", description=__doc__)
    add = parser.add_argument
    add("command", choices=("derive", "check"))
    add(
        "--engine", action="append", choices=[*ZOOS, *ENGINES], help="may be repeated; default: all"
    )
    add("--case", action="append", metavar="GLOB", help="such as 'served/qwen3*'; default: all")
    add("--recipes", default=RECIPES, help="others stay as derived; default: %(default)s")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="processes")
    add("--reuse", action="store_true", help="keep each load's outcome, and trust earlier ones")
    return parser.parse_args()


def cases_for(engine: str, options: argparse.Namespace) -> list[str]:
    if options.command == "derive":
        cases = in_zoo_process("list", *ZOOS[engine]).split()
        cases = [case for case in cases if case not in ONLY_CHECKED]
    else:
        cases = [case for profile in catalog.read(engine) for case in profile.cases]
        cases += ONLY_CHECKED
    globs = options.case or ["*"]
    chosen = list(dict.fromkeys(case for glob in globs for case in fnmatch.filter(cases, glob)))
    in_zoo_process("build", *chosen)
    return chosen


def save(engine: str, answers: dict[str, Answer]) -> None:
    """Profiles of cases that were not run stay, unless the engine's version is another."""
    versions = {answer["version"] for answer in answers.values() if "version" in answer}
    if not versions:
        return
    (version,) = versions
    profiles = [Profile.parse(a["profile"]) for a in answers.values() if "profile" in a]
    if catalog.path_of(engine).stat().st_size and catalog.version_of(engine) == version:
        for old in catalog.read(engine):
            old.cases = [case for case in old.cases if case not in answers]
            profiles += [old] if old.cases else []
    profiles = catalog.merged(profiles)
    catalog.write(engine, version, [*profiles, catalog.general(engine, profiles)])


def run_engine(engine: str, options: argparse.Namespace, cache: Path) -> int:
    """Returns the number of faults."""
    if engine in ENGINES:
        return run_diffusion(options.command, engine, options.case)
    answers: dict[str, Answer] = {}

    def show(case: str, answer: Answer) -> None:
        answers[case] = answer
        lines = [f"FAULT {fault}" for fault in answer.get("faults", [])]
        lines += [f"{key}: {detail}" for key, detail in answer.get("details", {}).items()]
        lines += [f"skipped: {answer['skipped']}"] if "skipped" in answer else []
        if options.command == "derive" and len(answers) % SAVE_EVERY == 0:
            save(engine, dict(answers))
        print(*(f"{engine} {case}: {line}" for line in lines or ["ok"]), sep="\n", flush=True)

    arguments = options.command, engine, cache, options.recipes
    run_cases(arguments, cases_for(engine, options), options.jobs, show)
    faults = sum(len(answer.get("faults", [])) for answer in answers.values())
    if options.command == "derive":
        save(engine, answers)
    else:
        counts: Counter[str] = Counter()
        for answer in answers.values():
            counts.update(answer.get("counts", {}))
        print(f"{engine}: {len(answers)} models, {dict(counts)}, {faults} faults")
    return faults


def main() -> int:
    options = parse_arguments()
    with tempfile.TemporaryDirectory() as scratch:
        cache = CACHE / "outcomes" if options.reuse else Path(scratch)
        engines = options.engine or [*ZOOS, *(() if options.case else ENGINES)]
        faults = sum(run_engine(engine, options, cache) for engine in engines)
    if options.command == "derive":
        tables.PAGE.write_text(tables.current_page())
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
