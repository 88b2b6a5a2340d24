"""Decides which tensors get a new dtype, and whose columns it copies."""

from collections.abc import Sequence
from typing import NamedTuple

from opwright.cann.columns import combinations, views
from opwright.cann.diagnostics import CannError
from opwright.cann.model import FULLEST_FIRST, Definition
from opwright.cann.vocabulary import DTYPES

_Row = tuple[str, ...]
_KINDS = ("complex", "float", "qint", "quint", "int", "bool")


class Plan(NamedTuple):
    dtype: str
    like: str
    positions: tuple[int, ...]
    """The tensors that get the dtype, counting inputs and then outputs."""
    model: Definition


def plan_dtype(definitions: Sequence[Definition], dtype: str, like: str | None, tensors: Sequence[str]) -> Plan:
    forms = [view for each in sorted(definitions, key=lambda d: FULLEST_FIRST.index(d.format)) for view in views(each)]
    forms = [view for view in forms if view.tensors and all(tensor.dtypes for tensor in view.tensors)]
    forms.sort(key=lambda view: view.soc == "aicpu")
    model = next((view for view in forms if not like or any(like in t.dtypes for t in view.tensors)), None)
    if model is None:
        raise CannError(f"no tensor of {definitions[0].op} has {like or 'any dtype'}")
    rows = [tuple(pick.dtype for pick in row) for row in combinations(model)]
    names = [tensor.name for tensor in model.tensors]
    if unknown := set(tensors) - set(names):
        raise CannError(f"{model.op} has no tensor {min(unknown)}; it has {', '.join(names)}")
    chosen = tuple(position for position, name in enumerate(names) if name in tensors)
    lead = next((p for p in chosen or range(len(names)) if not like or like in model.tensors[p].dtypes), None)
    if lead is None:
        raise CannError(f"{', '.join(tensors)} has no {like} to copy")
    likes = [like] if like else _likeliest(dtype, model.tensors[lead].distinct_dtypes)
    plans = [Plan(dtype, each, chosen or _companions(model, rows, lead, each), model) for each in likes]
    if dtype not in model.tensors[lead].dtypes and len({_new_rows(rows, lead, plan) for plan in plans}) > 1:
        raise CannError(f"the columns of {', '.join(likes)} differ; choose the one to copy with --like")
    return plans[0]


def _likeliest(dtype: str, existing: Sequence[str]) -> list[str]:
    """The dtypes of the same kind, or else all, with those of the same width first."""

    def kind(name: str) -> str:
        return next((word for word in _KINDS if word in name), name)

    others = [name for name in existing if name != dtype] or [dtype]
    candidates = [name for name in others if kind(name) == kind(dtype)] or others
    return sorted(candidates, key=lambda name: DTYPES[name].bits != DTYPES[dtype].bits)


def _companions(model: Definition, rows: list[_Row], lead: int, like: str) -> tuple[int, ...]:
    """The tensors that have `like` wherever the lead has it, and not merely because they never change.

    Lists that are no columns tell nothing of that, so there it is those that list the same dtypes.
    """
    if "dtypes" in model.tensors[lead].free and model.format == "opdef":
        same = set(model.tensors[lead].dtypes)
        return tuple(
            p for p, tensor in enumerate(model.tensors) if "dtypes" in tensor.free and {*tensor.dtypes} == same
        )
    others = [row for row in rows if row[lead] != like]
    return tuple(
        position
        for position in range(len(rows[0]))
        if all(row[position] == like for row in rows if row[lead] == like)
        and (not others or any(row[position] == row[lead] for row in others))
    )


def _new_rows(rows: list[_Row], lead: int, plan: Plan) -> frozenset[_Row]:
    copied = (row for row in rows if row[lead] == plan.like)
    return frozenset(tuple(plan.dtype if p in plan.positions else old for p, old in enumerate(row)) for row in copied)
