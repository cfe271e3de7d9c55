"""The folders in data/releases, and the form of their records."""

import json
from dataclasses import dataclass
from pathlib import Path

from tests.cli.release.outcome import checksum
from tests.support.tool import ROOT

RELEASES = ROOT / "data/releases"


@dataclass(frozen=True)
class Release:
    version: str

    @property
    def folder(self) -> Path:
        return RELEASES / self.version

    @property
    def record_path(self) -> Path:
        return self.folder / "record.json"

    @property
    def stored(self) -> Path:
        return self.folder / "stored"

    def lines(self, table: str = "commands.txt") -> list[str]:
        lines = (self.folder / table).read_text().splitlines()
        return [line for line in lines if line and not line.startswith("#")]

    def inputs(self, shared: Path) -> dict[str, Path]:
        return {path.name: path for path in (*sorted(shared.iterdir()), self.stored)}

    def write_record(self, inputs: dict[str, str], outcomes: dict[str, dict]) -> None:
        """Reports are much alike, so each distinct set of keys is written once, in two parts."""
        reports = [keys for outcome in outcomes.values() for keys in outcome["reports"].values()]
        common = dict(sorted(set.intersection(*(set(keys.items()) for keys in reports))))
        key_sets = {}

        def name_key_set(keys):
            further = {path: types for path, types in keys.items() if path not in common}
            name = f"keys-{checksum(json.dumps(further).encode())[:6]}"
            key_sets[name] = further
            return name

        commands = {
            line: outcome | {"reports": {n: name_key_set(k) for n, k in outcome["reports"].items()}}
            for line, outcome in outcomes.items()
        }
        record = {
            "inputs": inputs,
            "commands": commands,
            "common_keys": common,
            "further_keys": dict(sorted(key_sets.items())),
        }
        self.record_path.write_text(json.dumps(record, indent=1) + "\n")

    def read_record(self) -> tuple[dict[str, str], dict[str, dict]]:
        """The checksums of the inputs, and the outcome of each line."""
        record = json.loads(self.record_path.read_text())
        for outcome in record["commands"].values():
            outcome["reports"] = {
                name: record["common_keys"] | record["further_keys"][key_set]
                for name, key_set in outcome["reports"].items()
            }
        return record["inputs"], record["commands"]


def all_releases() -> list[Release]:
    return [Release(folder.name) for folder in sorted(RELEASES.iterdir()) if folder.is_dir()]
