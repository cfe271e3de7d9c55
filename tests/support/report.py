"""Checks a report against data/report.schema.json, and its figures against the oracle's."""

import json
import math
from collections.abc import Mapping
from typing import Any

from tests.support.tool import ROOT

SCHEMA_PATH = ROOT / "data" / "report.schema.json"
TOLERANCE = 1e-5
FIGURES = ("rel_l2", "snr_db", "max_abs_error", "saturated", "underflowed", "nonfinite")
JSON_TYPES: dict[str, tuple[type, ...]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
    "null": (type(None),),
}


def assert_follows_schema(report: Any) -> None:
    """Stricter than JSON Schema in one way: every key must be described."""
    schema = json.loads(SCHEMA_PATH.read_text())
    _check(report, schema, schema["$defs"], "report")


def _check(value: Any, rule: dict[str, Any], definitions: dict[str, Any], place: str) -> None:
    if "$ref" in rule:
        base = definitions[rule["$ref"].rpartition("/")[2]]
        rule = base | rule | {"properties": base.get("properties", {}) | rule.get("properties", {})}
    if "type" in rule:
        names = [rule["type"]] if isinstance(rule["type"], str) else rule["type"]
        assert any(type(value) in JSON_TYPES[name] for name in names), f"{place} is {value!r}"
    assert value == rule.get("const", value), f"{place} is {value!r}"
    assert value in rule.get("enum", [value]), f"{place} is {value!r}"
    assert "minimum" not in rule or value >= rule["minimum"], f"{place} is {value!r}"
    if isinstance(value, list):
        for index, item in enumerate(value):
            _check(item, rule["items"], definitions, f"{place}[{index}]")
    if isinstance(value, dict):
        missing = set(rule.get("required", [])) - value.keys()
        assert not missing, f"{place} lacks {missing}"
        for key, member in value.items():
            member_rule = rule.get("properties", {}).get(key, rule.get("additionalProperties"))
            assert member_rule is not None, f"{place}.{key} is not in the schema"
            _check(member, member_rule, definitions, f"{place}.{key}")


def figures_of(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {key: entry[key] for key in FIGURES if key in entry}


def assert_figures(entry: Mapping[str, Any], expected: Mapping[str, float | None]) -> None:
    for key, wanted in expected.items():
        found = entry[key]
        # JSON spells a whole figure without a point, so only its key tells it from a count.
        exact = found is None or wanted is None or key in ("saturated", "underflowed", "nonfinite")
        # Decibels are a logarithm, so a relative tolerance on the error is an absolute one on them.
        slack = 20 * math.log10(1 + TOLERANCE) if key == "snr_db" else 0
        agrees = (
            found == wanted
            if exact
            else math.isclose(found, wanted or 0, rel_tol=TOLERANCE, abs_tol=slack)
        )
        assert agrees, f"{key} of {entry.get('name', 'the totals')} is {found}, not {wanted}"
