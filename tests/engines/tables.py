"""The part of docs/engines.md that follows from the catalog."""

import re
import textwrap

from tests.engines import catalog
from tests.engines.catalog import Profile
from tests.support.tool import ROOT

PAGE = ROOT / "docs/engines.md"
GENERATED = re.compile(r"(<!-- scripts/engines writes from here -->\n).*(<!-- to here -->)", re.S)
NAMES = {"transformers": "transformers", "vllm": "vLLM", "sglang": "SGLang"}
OPTIONS = {
    "row": "`--scale row`",
    "tensor": "`--scale tensor`",
    "block": "`--scale block`",
    "group": "`--scale group:128`",
    "fp8": "`--layout fp8`",
    "mxfp8": "`--format mxfp8`",
    "mxfp6": "`--format mxfp6`",
    "nvfp4": "`--format nvfp4`",
    "mxfp4": "`--format mxfp4`",
    "int8": "`--format int8`",
    "int4": "`--format int4`",
    "row&nvfp4": "NVFP4 beside FP8 per row",
    "block&nvfp4": "NVFP4 beside FP8 in blocks",
    "row&mxfp6": "MXFP6 beside FP8 per row",
    "mxfp6&nvfp4": "NVFP4 beside MXFP6",
    "row&mxfp6&nvfp4": "NVFP4 beside MXFP6 and FP8 per row",
    "row&int4": "INT4 beside FP8 per row",
    "int8&int4": "INT4 beside INT8",
}


def share(profiles: list[Profile], keys: set[str]) -> str:
    tried = {p.model_type for p in profiles if keys & {*p.loads, *p.fails}}
    failing = {
        p.model_type for p in profiles if keys & p.fails.keys() and not keys & p.loads.keys()
    }
    return f"{len(tried - failing)} of {len(tried)}"


def row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def generated() -> str:
    profiles = {engine: [p for p in catalog.read(engine) if p.cases] for engine in NAMES}
    types = {engine: {p.model_type for p in profiles[engine]} for engine in NAMES}
    lines = [
        row("", *(f"{name} {catalog.version_of(engine)}" for engine, name in NAMES.items())),
        "|---" * (1 + len(NAMES)) + "|",
        row("Model types run", *(str(len(types[engine])) for engine in NAMES)),
    ]
    for kind, forms in ("Dense", [""]), ("Experts", ["/split", "/stacked"]):
        for recipe, option in OPTIONS.items():
            keys = {recipe + form for form in forms}
            lines.append(row(f"{kind}, {option}", *(share(profiles[e], keys) for e in NAMES)))
    both = types["vllm"] & types["sglang"]
    lists = {"both servers": both, "vLLM": types["vllm"] - both, "SGLang": types["sglang"] - both}
    text = " ".join(f"**Run in {key}:** {', '.join(sorted(v))}." for key, v in lists.items() if v)
    return "\n".join([*lines, "", *textwrap.wrap(text, 100), ""])


def current_page() -> str:
    return GENERATED.sub(lambda found: found[1] + generated() + found[2], PAGE.read_text())
