"""Rows that an earlier release generated or dumped, which go on meaning what they meant then."""

import re
from dataclasses import replace

from opwright.core.function import declaration
from opwright.ops.groups.group_reduce import group_reduce
from opwright.tables.binding import named_parameters
from opwright.tables.mapping import find_golden, find_operator, is_atb, namesake_of
from opwright.tables.reader import Record, slug
from opwright.tables.row import Row

REVISION = 2
"""Of the operators' meanings. A dump records it, unless it is of the first."""


def _is_generated(record: Record, kind: str) -> bool:
    return bool(re.fullmatch(f"{slug(record.cells['OpName'])}_({kind})_[0-9]+(_smallest)?", record.cells["CaseName"]))


def as_meant(record: Record, row: Row, revision: int) -> Row:
    """The row that now says the same."""
    if find_golden(row.operator):
        return row
    # ATB's Pad has no parameters, and ours always has one.
    if (ours := namesake_of(row.operator)) and (row.parameters or not is_atb(row.operator)):
        return replace(row, operator=ours) if _is_generated(record, "case|bad_[a-z]+") else row
    if find_operator(row.operator) is not group_reduce or not row.specs:
        return row
    given = named_parameters(row.parameters, list(declaration(group_reduce).attributes))
    reduce, dtype = str(given.get("reduce", "sum")).lower(), row.specs[0].dtype
    if reduce in ("sum", "prod") and dtype.is_integer and list(row.outputs.dtypes) == [dtype]:
        given.setdefault("dtype", dtype.name)
    if revision < 2 and reduce in ("mean", "min", "max", "var") and given.get("fill") is None:
        given["fill"] = 0
    return replace(row, parameters=given)


def refuses_newer_dtypes(record: Record, row: Row) -> bool:
    """Whether it was generated to be refused for dtypes that the operator may now take: bools, or `gather_dot`'s."""
    if not row.expected_error or not _is_generated(record, "bad_dtype") or is_atb(row.operator):
        return False
    has_bools = any(spec.dtype.kind == "bool" for spec in row.specs)
    return has_bools or row.operator.lower().replace("_", "").removesuffix("operation") == "gatherdot"
