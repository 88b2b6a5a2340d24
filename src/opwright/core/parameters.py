"""The tensors of an operator and the dtypes that they take."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from numpy.typing import NDArray

from opwright.core.dtypes import DType, parse_dtypes
from opwright.core.pairing import Keys, broadcast

Array = NDArray[Any]
Presence = Literal["required", "optional", "dynamic"]


class DTypeVar:
    """One choice among dtypes, shared by every tensor that names it.

    `choices` lists dtypes and the groups "floats", "float8", "integers", "complex", "times" (dates and durations of any
    unit), "strings" (of any fixed width) and "all", which admits any fixed-width NumPy dtype. With `attribute`, that
    attribute makes the choice; with `rule`, an output's dtype follows from the inputs and attributes that the rule
    names. With both, the rule decides, and the attribute may default to None. With `promotes`, inputs may differ in
    dtype, and the choice is what `promotion.promoted` makes of them. With `mixed`, each tensor of a dynamic input keeps
    a dtype of its own, and so does the tensor at the same place in a dynamic output.
    """

    def __init__(
        self,
        choices: str,
        *,
        attribute: str | None = None,
        rule: Callable[..., DType | list[DType]] | None = None,
        promotes: bool = False,
        mixed: bool = False,
    ) -> None:
        self.tested = parse_dtypes(choices)
        """The choices, and a few times and strings if it names those groups."""
        self.choices = tuple(each for each in self.tested if each.opaque is None)
        self.admits_opaque = "all" in choices.split()
        self.admits_times, self.admits_strings = "times" in choices.split(), "strings" in choices.split()
        self.attribute, self.rule, self.promotes, self.mixed = attribute, rule, promotes, mixed

    def admits(self, dtype: DType) -> bool:
        if (self.admits_times and dtype.is_time) or (self.admits_strings and dtype.is_string):
            return True
        if dtype.opaque is not None:
            return self.admits_opaque and not dtype.opaque.hasobject
        return dtype in self.choices

    def __str__(self) -> str:
        others = ["datetime64", "timedelta64"] * self.admits_times + ["fixed-width strings"] * self.admits_strings
        others[-1:] = [f"{last} in native byte order" for last in others[-1:]]
        return "any fixed-width dtype" if self.admits_opaque else ", ".join([*map(str, self.choices), *others])


@dataclass(frozen=True)
class Input:
    dtype: DTypeVar
    _: KW_ONLY
    presence: Presence = "required"
    """An optional input may be None; a dynamic one is a sequence of tensors."""
    number: bool = False
    """Whether a Python number may stand for the tensor. Rules then get the number itself."""
    as_tensor: bool = False
    """Whether such a number, beside tensors of a dtype that can take it, gives just what a 0-d tensor of that dtype
    would. Calls whose numbers keep changing can then share a plan."""
    draw: Callable[..., Array | list[Array]] | None = None
    """Makes valid test data where uniform values would not do. A rule that may also name `rng`."""
    groups: Callable[..., int | None] | None = None
    """If an `ow.Groups` may stand for these indices: a rule for the size that it must have. If the rule names the
    attribute `size`, a call may leave that out."""
    categorical: bool = False
    """Whether it holds ids or keys, for which a categorical's codes may stand. `groups` implies it."""
    pairing: Callable[..., Keys] = broadcast
    """Which of its axes meet which of the other inputs', as `core/pairing.py` describes."""
    for_tuple: Callable[..., Any] | None = None
    """The operator, with the same parameters, that gets a call in which this input is a tuple of tensors."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "categorical", self.categorical or self.groups is not None)


@dataclass(frozen=True)
class Output:
    dtype: DTypeVar
    _: KW_ONLY
    presence: Literal["required", "dynamic"] = "required"
    """A dynamic output is a tuple of tensors, for which the shape rule returns a list of shapes."""
