"""Holds --for, with the built-in catalog, to what the engine does."""

from collections.abc import Iterator

from tests.engines import catalog
from tests.engines.diffusion.engine import Engine, outcome_of
from tests.support.tool import MISUSE, Tool, read_report


def faults_in(engine: Engine, case: str, tool: Tool) -> Iterator[str]:
    source = engine.build(case, tool.cwd)
    profiles = [profile for profile in catalog.read(engine.name) if case in profile.cases]
    for key, recipe in engine.recipes.items():
        output = tool.cwd / ("q.safetensors" if recipe.one_file else "q")
        options = "--for", engine.name, "--format", recipe.format, "-f", "-o", output
        done = tool.attempt("quantize", source, *options)
        if done.returncode:
            if done.returncode != MISUSE or not any(key in p.fails for p in profiles):
                yield f"{key}: {done.stderr}"
            continue
        outcome = outcome_of(engine, case, source, output, tool)
        if outcome.failure:
            yield f"{key}: {outcome.failure}: {outcome.detail}"
        (verdict,) = read_report(output)["inputs"][0]["engines"]
        if verdict["status"] != "loads":
            yield f"{key}: reported as {verdict}"
        verified = tool.attempt("verify", output, "--for", engine.name)
        if verified.returncode:
            yield f"{key}: verify says {verified.stdout}{verified.stderr}"
