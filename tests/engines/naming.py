"""Derives the names by which an engine knows a model's layers, and which of them it fuses."""

import re
from collections import Counter
from collections.abc import Iterator

from tests.engines.adapter import Structure
from tests.engines.catalog import Profile
from tests.engines.model import Model, module_of
from tests.engines.provenance import Provenance

EMBEDDING = re.compile(r"(embed\w*|shared|wte)\.weight$")
# Such a rule says nothing of a deeper model, and its other name may be that of every layer.
FOR_ONE_LAYER = re.compile(r"((model\.)?layers\.)?\d")


def _shared_start(a: list[str], b: list[str]) -> int:
    pairs = list(zip(a, b, strict=False))
    return next((index for index, (x, y) in enumerate(pairs) if x != y), len(pairs))


def rule_for(model: Model, stored: str, listed: str) -> str:
    """STORED>LISTED, cut down to where the two differ, and with wildcards for shared numbers."""
    is_open = listed.endswith(".")
    old, new = stored.split("."), listed.rstrip(".").split(".")
    wild = model.pattern_of(stored).split(".")[1:]
    shared_end = 0 if is_open else _shared_start(old[::-1], new[::-1])
    # One shared part stays, as a bare wrapper's name would match too much.
    cut = max(0, min(shared_end - 1, len(old) - 1, len(new) - 1))
    # Other classes of the model have another prefix, or none.
    start = int(old[0] == new[0] and min(len(old), len(new)) - cut > 1)
    old, new, wild = (parts[start : len(parts) - cut] for parts in (old, new, wild))
    places = [[i for i, part in enumerate(parts) if part.isdigit()] for parts in (old, new)]
    carried = _shared_start([old[i] for i in places[0]], [new[i] for i in places[1]])
    for order, place in enumerate(places[0]):
        old[place] = wild[place] if order < carried or wild[place] == "+" else old[place]
    for place in places[1][:carried]:
        new[place] = "#"
    return f"{'.'.join(old)}>{'.'.join(new)}{'.' * is_open}"


def _pairs(sources: list[str], listed: list[str]) -> Iterator[tuple[str, str]]:
    """Each stored module with the names that stand for it."""
    ends = {module_of(source).rpartition(".")[2] for source in sources}
    unpaired = [name for name in listed if name.rpartition(".")[2] not in ends]
    for source in sources:
        module = module_of(source)
        own = [name for name in listed if name.rpartition(".")[2] == module.rpartition(".")[2]]
        for name in own + unpaired:
            name += "." * name.endswith(".experts")
            layer, experts, _ = module.partition(".experts.")
            yield (layer + ".experts" if experts and name.endswith(".") else module), name


def add_names(profile: Profile, model: Model, provenance: Provenance, structure: Structure) -> None:
    profile.unstored.update(structure.unstored)
    uses = Counter(source for sources in provenance.sources.values() for source in sources)
    for parameter, listed in structure.listed_as.items():
        sources = provenance.sources.get(parameter, [])
        is_shared = "head" in parameter or all(uses[source] > 1 for source in sources)
        is_tied = is_shared and all(EMBEDDING.search(source) for source in sources)
        if is_tied or not sources:
            profile.unstored.update(name for name in listed if not re.search(r"\.\d+\.|\.$", name))
            continue
        for stored, name in _pairs(sources, listed):
            if name not in (structure.rename(stored), structure.rename(stored + ".")):
                profile.names.add(rule_for(model, stored, name))
    profile.names = {rule for rule in profile.names if not FOR_ONE_LAYER.match(rule)}


def add_fused(profile: Profile, model: Model, provenance: Provenance, linear: set[str]) -> None:
    """`linear` holds the patterns of the layers that are quantized by default."""
    for sources in provenance.sources.values():
        members = [s for s in sources if model.pattern_of(s) in linear and not model.is_expert(s)]
        parents = {module_of(member).rpartition(".")[0] for member in members}
        if len(members) > 1 and len(parents) == 1:
            profile.fused.add(",".join(sorted(module_of(m).rpartition(".")[2] for m in members)))
