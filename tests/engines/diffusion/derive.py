"""Finds what each model needs in each recipe, by loading it."""

from collections.abc import Iterable
from pathlib import Path

from tests.engines.catalog import Profile
from tests.engines.diffusion.engine import Engine, Outcome, Recipe, outcome_of, pattern_of
from tests.support.tool import Tool


def knowing(tool: Tool, profiles: Iterable[Profile], name: str) -> Tool:
    path = tool.cwd / f"{name}.jsonl"
    path.write_text("".join(f"{profile.line()}\n" for profile in profiles))
    return tool.using(FP8CONV_ARCHITECTURES=str(path))


def quantized_names(tool: Tool, source: Path, *options: str) -> list[str]:
    report = tool.json("quantize", source, "--dry-run", "-f", *options)
    return [entry["name"] for entry in report["tensors"] if entry["action"] == "quantized"]


def attempt(
    engine: Engine, case: str, source: Path, tool: Tool, recipe: Recipe, wide: Iterable[str]
) -> Outcome:
    options = ["-f", "--layout", recipe.layout, "--format", recipe.format]
    options += [word for name in wide for word in ("--exclude", name)]
    output = tool.quantize(source, *options, to="q.safetensors" if recipe.one_file else "q")
    return outcome_of(engine, case, source, output, tool)


def try_case(engine: Engine, case: str, tool: Tool, surveyed: list[Profile]) -> list[Profile]:
    source = engine.build(case, tool.cwd)
    informed = knowing(tool, surveyed, "surveyed")
    profiles: dict[str, Profile] = {}
    partly_tried = set()
    for key, recipe in engine.recipes.items():
        layout = "--layout", recipe.layout
        linear = quantized_names(knowing(tool, [], "nothing"), source, *layout)
        chosen = quantized_names(informed, source, *layout, "--format", recipe.format)
        outcome = attempt(engine, case, source, informed, recipe, [])
        wide = [name for name in outcome.misread if name in chosen]
        if wide and len(wide) < len(chosen):
            outcome = attempt(engine, case, source, informed, recipe, wide)
        outcomes = {key: outcome}
        if not outcome.failure and recipe.layout not in partly_tried:
            partly_tried.add(recipe.layout)
            partly = attempt(engine, case, source, informed, recipe, wide + chosen[1::3])
            outcomes[f"{recipe.layout}+partly"] = partly
        model_types = engine.model_types(case, recipe)
        known = [p.loads.get(key, set()) for p in surveyed if p.model_type in model_types]
        needs = {key: set(map(pattern_of, wide)).union(*known)}
        for model_type in model_types:
            profile = profiles.setdefault(model_type, Profile(model_type, engine.name, [case]))
            profile.linear |= set(map(pattern_of, linear))
            for name, found in outcomes.items():
                if not found.failure:
                    profile.loads[name] = needs.get(name, set())
                elif model_type:  # layers alone are too little to refuse a model by
                    profile.fails[name] = found.failure
        for name, found in outcomes.items():
            print(
                engine.name, case, name, found.failure or "loads", found.detail, *wide, flush=True
            )
    return [profile for profile in profiles.values() if profile.loads or profile.fails]


def profiles_of(engine: Engine, tool: Tool) -> list[Profile]:
    surveyed = engine.survey(knowing(tool, [], "nothing"))
    tried = [found for case in engine.cases for found in try_case(engine, case, tool, surveyed)]
    tried_types = {profile.model_type for profile in tried}
    return tried + [profile for profile in surveyed if profile.model_type not in tried_types]
