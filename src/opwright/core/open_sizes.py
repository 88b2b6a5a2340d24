"""Sizes that `torch.compile` and `torch.export` leave open, as shape rules and gradient rules meet them.

A comparison of such a size is a condition, not a bool. To take its truth narrows the sizes that the compiled program
serves, and fails if the size comes from data. The kernel checks its call again, so a rule need not be strict.
"""

from typing import Any

SIZE_ATTRIBUTES = frozenset({"size", "shape", "k", "sizes", "reps", "pads", "starts", "stops", "shift"})
"""The integer attributes that may be open. A compiled program has the others as constants."""


def is_open(value: object) -> bool:
    return type(value).__name__ == "SymInt"


def surely(condition: Any) -> bool:
    """Whether it holds for any value of the open sizes. It is for limits, which no real size is near."""
    return type(condition).__name__ != "SymBool" and bool(condition)


def expected(condition: Any) -> bool:
    """For what a valid call must meet. If only the data can tell, the compiled program asserts it."""
    return bool(condition.node.expect_true("", 0) if type(condition).__name__ == "SymBool" else condition)


def is_known(condition: Any) -> bool:
    """For a special case, which is passed over if only the data can tell."""
    return bool(condition.node.guard_or_false("", 0) if type(condition).__name__ == "SymBool" else condition)
