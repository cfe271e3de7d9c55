"""Reads and writes data/architectures, which docs/architectures.md describes."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tests.support.tool import ROOT

FOLDER = ROOT / "data/architectures"
ANY_MODEL = "*"
LISTS = "linear", "fused", "names", "unstored"


@dataclass
class Profile:
    """What one engine did with one tiny model."""

    model_type: str
    engine: str
    cases: list[str] = field(default_factory=list)
    text_type: str = ""
    linear: set[str] = field(default_factory=set)
    fused: set[str] = field(default_factory=set)
    names: set[str] = field(default_factory=set)
    unstored: set[str] = field(default_factory=set)
    loads: dict[str, set[str]] = field(default_factory=dict)  # by key, the layers to leave wide
    fails: dict[str, str] = field(default_factory=dict)  # by key, how

    def line(self) -> str:
        record: dict[str, Any] = {"model_type": self.model_type, "engine": self.engine}
        members = {
            "cases": " ".join(self.cases),
            "text_type": self.text_type,
            **{name: " ".join(sorted(getattr(self, name))) for name in LISTS},
            "loads": _by_value({key: " ".join(sorted(wide)) for key, wide in self.loads.items()}),
            "fails": _by_value(self.fails),
        }
        record |= {name: value for name, value in members.items() if value}
        return json.dumps(record, separators=(",", ":"))

    @classmethod
    def parse(cls, line: str) -> "Profile":
        record = json.loads(line)
        profile = cls(record["model_type"], record["engine"], record.get("cases", "").split())
        profile.text_type = record.get("text_type", "")
        for name in LISTS:
            setattr(profile, name, set(record.get(name, "").split()))
        profile.loads = {key: set(wide.split()) for key, wide in _by_key(record.get("loads", {}))}
        profile.fails = dict(_by_key(record.get("fails", {})))
        return profile


def _by_value(entries: Mapping[str, str]) -> dict[str, str]:
    keys = defaultdict(list)
    for key, value in sorted(entries.items()):
        keys[value].append(key)
    return {" ".join(group): value for value, group in keys.items()}


def _by_key(entries: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(key, value) for keys, value in entries.items() for key in keys.split()]


def path_of(engine: str) -> Path:
    return FOLDER / f"{engine}.jsonl"


def version_of(engine: str) -> str:
    return str(json.loads(path_of(engine).read_text().partition("\n")[0])["version"])


def read(engine: str) -> list[Profile]:
    return [Profile.parse(line) for line in path_of(engine).read_text().splitlines()[1:]]


def write(engine: str, version: str, profiles: Iterable[Profile]) -> None:
    heading = json.dumps({"engine": engine, "version": version}, separators=(",", ":"))
    ordered = sorted(profiles, key=lambda profile: (profile.model_type, profile.cases))
    path_of(engine).write_text("\n".join([heading, *(p.line() for p in ordered)]) + "\n")


def merged(profiles: Iterable[Profile]) -> list[Profile]:
    """One profile for models that fp8conv cannot tell apart, as cautious as any of theirs."""
    by_layers: dict[tuple[str, str, frozenset[str]], Profile] = {}
    for profile in sorted(profiles, key=lambda profile: profile.cases):
        layers = profile.model_type, profile.text_type, frozenset(profile.linear)
        first = by_layers.setdefault(layers, profile)
        if first is profile:
            continue
        first.cases += profile.cases
        for name in LISTS:
            getattr(first, name).update(getattr(profile, name))
        for key, wide in profile.loads.items():
            first.loads.setdefault(key, set()).update(wide)
        first.fails = profile.fails | first.fails
        first.loads = {key: wide for key, wide in first.loads.items() if key not in first.fails}
    return list(by_layers.values())


def general(engine: str, profiles: list[Profile]) -> Profile:
    """What fails in most models is not chosen for one that was never tried."""
    tried = Counter(key for profile in profiles for key in (*profile.loads, *profile.fails))
    result = Profile(ANY_MODEL, engine)
    for key, count in tried.items():
        failures = Counter(profile.fails[key] for profile in profiles if key in profile.fails)
        if count >= 8 and failures.total() > count / 2:
            result.fails[key] = failures.most_common(1)[0][0]
    return result
