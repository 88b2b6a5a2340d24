"""Definitions and findings, as text and as JSON."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote_from_bytes

import opwright
from opwright.cann.diagnostics import Diagnostic
from opwright.cann.formats.values import write_value
from opwright.cann.model import Definition, Tensor


def describe(definition: Definition) -> dict[str, Any]:
    """A definition as `show --json` prints it."""

    def tensors(side: Sequence[Tensor]) -> list[dict[str, Any]]:
        return [
            {
                "name": t.name,
                "presence": t.presence,
                "dtypes": t.distinct_dtypes,
                "formats": [*dict.fromkeys(t.layouts)],
            }
            for t in side
        ]

    optional = {
        "socs": _socs(definition),
        "variants": [variant.name for variant in definition.variants],
        "overrides": [
            {"soc": config.soc, "inputs": tensors(config.inputs), "outputs": tensors(config.outputs)}
            for config in definition.configs
            if config.inputs or config.outputs
        ],
        "builds": [{"condition": condition, **describe(build)} for condition, build in definition.builds],
    }
    return {
        "op": definition.op,
        "format": definition.format,
        "path": str(definition.path),
        "line": definition.line,
        "inputs": tensors(definition.inputs),
        "outputs": tensors(definition.outputs),
        "attrs": [
            {"name": a.name, "type": a.type, "required": a.required, "default": a.default} for a in definition.attrs
        ],
        **{key: value for key, value in optional.items() if value},
    }


def _socs(definition: Definition) -> list[str]:
    return [config.soc for config in definition.configs] or [definition.soc] * bool(definition.soc)


def outline(definition: Definition) -> Iterator[str]:
    """A definition as `show` prints it."""
    yield f"{definition.place}: {definition.op} ({definition.format})"
    yield from _members(definition)
    for condition, build in definition.builds:
        yield f"  if {condition}:"
        yield from (f"  {line}" for line in _members(build))


def _members(definition: Definition) -> Iterator[str]:
    sides = [(side, tensors, "") for side, tensors in definition.sides.items()]
    for config in definition.configs:
        sides += [("input", config.inputs, f" on {config.soc}"), ("output", config.outputs, f" on {config.soc}")]
    for side, tensors, where in sides:
        for tensor in tensors:
            presence = f" ({tensor.presence})" * (tensor.presence != "required")
            yield f"  {side:8}{tensor.name}{presence}{where}: {', '.join(tensor.distinct_dtypes)}"
    for attr in definition.attrs:
        default = "" if attr.default is None else f" = {write_value(attr.default, '', '[]')}"
        yield f"  attr    {attr.name}{' (required)' * attr.required}: {attr.type}{default}"
    if socs := _socs(definition):
        yield f"  socs    {', '.join(socs)}"
    if definition.variants:
        yield f"  {len(definition.variants)} variants"


def findings_json(diagnostics: Sequence[Diagnostic]) -> list[dict[str, Any]]:
    return [{**vars(diagnostic), "path": str(diagnostic.path)} for diagnostic in diagnostics]


def findings_sarif(diagnostics: Sequence[Diagnostic]) -> dict[str, Any]:
    rules = [{"id": rule} for rule in sorted({diagnostic.rule for diagnostic in diagnostics})]
    results = [
        {
            "ruleId": diagnostic.rule,
            "level": diagnostic.severity,
            "message": {"text": diagnostic.text},
            "locations": [
                {
                    "physicalLocation": {
                        "artifactLocation": {"uri": _uri(diagnostic.path)},
                        "region": {"startLine": diagnostic.line},
                    }
                }
            ],
        }
        for diagnostic in diagnostics
    ]
    driver = {"name": "opwright", "version": opwright.__version__, "rules": rules}
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "results": results}],
    }


def _uri(path: Path) -> str:
    return path.as_uri() if path.is_absolute() else quote_from_bytes(bytes(path))
