"""What every loop has, and how a backend's code for it is found."""

import pkgutil
import re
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
    found = pkgutil.walk_packages(import_module(package).__path__, f"{package}.")
    # The source of CPU kernels, and the compiler, are imported only when there is something to compile.
    modules = (import_module(each.name) for each in found if not re.search(r"_kernel$|\.jit\.", each.name))
    return {kind: entry for module in modules for kind, entry in getattr(module, "LOOPS", {}).items()}
