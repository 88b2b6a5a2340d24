"""One model of an operator definition, whichever format it came from.

Equality ignores where a definition was found, so one that is written and read again compares equal.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from opwright.cann.diagnostics import Diagnostic, Severity

Format = Literal["proto", "opdef", "msopgen", "ini", "binary"]
"""In order of authority: a definition is checked against the formats before its own."""
Presence = Literal["required", "optional", "dynamic"]
Extras = tuple[tuple[str, str], ...]
"""Calls or keys that only their own format understands, each with its arguments or value as written."""

FULLEST_FIRST: tuple[Format, ...] = ("opdef", "msopgen", "ini", "binary", "proto")
"""A prototype comes last, since it does not say which dtypes go together."""
LISTS = ("dtypes", "layouts", "unknown_shape_layouts")


@dataclass(frozen=True)
class Expression:
    """A default that cannot be worked out from its file, as written."""

    text: str

    def __str__(self) -> str:
        return self.text


Value = bool | int | float | str | Expression | tuple["Value", ...] | None


class Span(NamedTuple):
    start: int
    end: int


@dataclass(frozen=True)
class WrittenList:
    """Where a list's items lie in the text, for the editor."""

    items: tuple[Span, ...] = ()
    obstacle: str = ""
    """Why no item may be added, if so."""
    brackets: tuple[str, str] = ("", "")
    """What a lone item needs around it before it can have company."""
    line: int = 0


@dataclass(frozen=True)
class Tensor:
    name: str
    presence: Presence = "required"
    dtypes: tuple[str, ...] = ()
    """Names from the vocabulary. An unknown one is kept as written."""
    layouts: tuple[str, ...] = ()
    unknown_shape_layouts: tuple[str, ...] = ()
    free: frozenset[str] = frozenset()
    """The lists that combine with every other choice. In the rest, position i of all tensors is one column."""
    follows: str = ""
    """The tensor whose lists, those named in `copied`, this one takes."""
    copied: frozenset[str] = frozenset()
    symbol: str = ""
    """The DATATYPE that gives a prototype's tensor its dtypes."""
    extras: Extras = ()
    line: int = field(default=1, compare=False)
    written: Mapping[str, WrittenList] = field(default_factory=dict, compare=False, repr=False)

    @property
    def lists(self) -> dict[str, tuple[str, ...]]:
        return {name: values for name in LISTS if (values := getattr(self, name))}

    @property
    def columns(self) -> dict[str, tuple[str, ...]]:
        """The lists of its own whose positions count."""
        return {name: values for name, values in self.lists.items() if name not in self.free | self.copied}

    def with_lists(self, lists: Mapping[str, tuple[str, ...]]) -> "Tensor":
        changes: dict[str, Any] = dict(lists)
        return replace(self, **changes)

    def line_of(self, name: str) -> int:
        return self.written.get(name, WrittenList()).line or self.line

    @property
    def distinct_dtypes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.dtypes))


@dataclass(frozen=True)
class Attribute:
    name: str
    type: str
    required: bool = False
    default: Value = None
    extras: Extras = ()
    line: int = field(default=1, compare=False)


@dataclass(frozen=True)
class Symbol:
    """A prototype's DATATYPE clause."""

    name: str
    dtypes: tuple[str, ...]
    promotes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Config:
    """An OpDef's AddConfig call, with the tensors that it overrides for its SoC."""

    soc: str
    inputs: tuple[Tensor, ...] = ()
    outputs: tuple[Tensor, ...] = ()
    extras: Extras | None = None
    """None if the call has no config object."""


@dataclass(frozen=True)
class Slot:
    """One tensor of a kernel variant, or of a call."""

    name: str
    dtype: str
    layout: str = "ND"
    shape: tuple[int, ...] = (-2,)
    presence: Presence = "required"
    dtype_match_mode: str = ""
    format_match_mode: str = ""
    extras: Extras = ()
    line: int = field(default=1, compare=False)
    dtype_span: Span = field(default=Span(0, 0), compare=False, repr=False)


@dataclass(frozen=True)
class Setting:
    """One attribute of a kernel variant. A value of None accepts anything."""

    name: str
    type: str
    value: Value = None
    extras: Extras = ()
    value_span: Span = field(default=Span(0, 0), compare=False, repr=False)


@dataclass(frozen=True)
class Variant:
    name: str
    inputs: tuple[Slot | None, ...]
    """None stands for an optional tensor that this variant does without."""
    outputs: tuple[Slot | None, ...]
    attrs: tuple[Setting, ...] = ()
    extras: Extras = ()
    line: int = field(default=1, compare=False)
    span: Span = field(default=Span(0, 0), compare=False, repr=False)
    name_span: Span = field(default=Span(0, 0), compare=False, repr=False)

    @property
    def slots(self) -> tuple[Slot | None, ...]:
        return self.inputs + self.outputs


@dataclass(frozen=True)
class Definition:
    op: str
    format: Format
    inputs: tuple[Tensor, ...] = ()
    outputs: tuple[Tensor, ...] = ()
    attrs: tuple[Attribute, ...] = ()
    symbols: tuple[Symbol, ...] = ()
    configs: tuple[Config, ...] = ()
    variants: tuple[Variant, ...] = ()
    extras: Extras = ()
    builds: tuple[tuple[str, "Definition"], ...] = ()
    """What the definition becomes under each preprocessor condition that changes it."""
    depends_on: str = field(default="", compare=False, repr=False)
    """A condition under which other text gives the tensors' lists."""
    doc: str = field(default="", compare=False, repr=False)
    """Written above a prototype, never read."""
    path: Path = field(default=Path(), compare=False)
    line: int = field(default=1, compare=False)

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.inputs + self.outputs

    @property
    def sides(self) -> dict[str, tuple[Tensor, ...]]:
        return {"input": self.inputs, "output": self.outputs}

    def finding(self, line: int, severity: Severity, rule: str, message: str) -> Diagnostic:
        return Diagnostic(self.path, line, severity, rule, message, self.op)

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}"

    @property
    def soc(self) -> str:
        """The SoC of a variant or op-info config, which only its folder names; "aicpu" for an AI CPU kernel."""
        if self.format not in ("binary", "ini"):
            return ""
        if any(key.startswith("opInfo.") for key, _ in self.extras):
            return "aicpu"
        folder = self.path.absolute().parent
        return folder.name if folder.parent.name in ("config", "ai_core", "vector_core") else ""
