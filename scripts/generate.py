"""Write the files that follow from the declarations: the reference pages and the package's type stub."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from opwright.api import PUBLIC
from opwright.core.cases import Example
from opwright.core.describe import call_form, parameter_rows
from opwright.core.function import declaration
from opwright.core.operator import Operator
from opwright.models.support import support_tables
from opwright.ops import builtin_functions

ROOT = Path(__file__).parents[1]
MARKER = "<!-- scripts/generate.py writes the rest from the declarations. -->"
_LONGEST_EXAMPLE = 140


def _literal(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return repr(value)
    if value.ndim > 1 and not value.size:  # An empty list would lose the later axes.
        return f"np.zeros({value.shape}, {value.dtype.name!r})"
    return f"np.array({value.tolist()}, {value.dtype.name!r})"


def _section(operator: Operator) -> Iterator[str]:
    yield f"## {operator.name}\n\n`{call_form(operator)}`\n\n{operator.doc}\n\n| Name | Role | Takes |\n|---|---|---|"
    for name, role, takes in parameter_rows(operator):
        yield f"| `{name}` | {role} | {takes} |"
    examples = []
    for case in operator.cases:
        if isinstance(case, Example):
            arguments = [*map(_literal, case.inputs), *(f"{name}={value!r}" for name, value in case.attributes.items())]
            examples.append(f"ow.{operator.name}({', '.join(arguments)})  # {_literal(case.result)}")
    if short := [example for example in examples if len(example) <= _LONGEST_EXAMPLE]:
        yield "\n```text\n" + "\n".join(short) + "\n```"
    yield ""


def _page(name: str, rest: str) -> tuple[Path, str]:
    page = ROOT / "docs" / name
    return page, re.sub(f"(?s){MARKER}.*", lambda _: f"{MARKER}\n\n{rest}", page.read_text(encoding="utf-8"))


def generated() -> dict[Path, str]:
    operators = sorted(map(declaration, builtin_functions()), key=lambda operator: operator.name)
    sections = "\n".join(line for operator in operators for line in _section(operator))
    exports = sorted(f"from {item.__module__} import {name} as {name}\n" for name, item in PUBLIC.items())
    stub = f"# Written by scripts/generate.py.\n{''.join(exports)}\n__version__: str\n"
    pages = [_page("operators.md", sections), _page("model-operators.md", support_tables())]
    return dict([*pages, (ROOT / "src" / "opwright" / "__init__.pyi", stub)])


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, encoding="utf-8")
