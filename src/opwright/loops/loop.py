"""What every loop has, and how a backend's code for it is found."""

import pkgutil
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, Protocol

from opwright.core.spec import Spec


class Loop(Protocol):
    @property
    def inputs(self) -> tuple[Spec, ...]:
        """The tensors that it reads, in the order in which a step takes them."""


@dataclass(frozen=True)
class OverSource:
    """A loop with one input, which it streams."""

    source: Spec

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return (self.source,)

    @property
    def streamed(self) -> tuple[Spec, ...]:
        return self.inputs


def implementation(package: str, loop: Loop) -> Any:
    """The entry for this kind of loop in the `LOOPS` table of some module of the package."""
    return _implementations(package)[type(loop)]


@cache
def _implementations(package: str) -> dict[type, Any]:
    modules = (
        import_module(f"{package}.{each.name}") for each in pkgutil.iter_modules(import_module(package).__path__)
    )
    return {kind: entry for module in modules for kind, entry in getattr(module, "LOOPS", {}).items()}
