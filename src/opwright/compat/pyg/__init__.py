"""Run unchanged PyTorch Geometric models on our operators: `pyg.enable()`, or `with pyg.enable():`."""

import sys
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import torch_geometric

from opwright.compat.pyg import diverting

__all__ = ["disable", "enable", "is_enabled"]

_KNOWN_VERSIONS = ("2.8.",)


def enable() -> AbstractContextManager[object]:
    """Speed up all PyG code in this process, models that are already built included, until `disable()`.

    As a `with` block, it ends by going back to how things were before.
    """
    block = ExitStack()
    if not torch_geometric.__version__.startswith(_KNOWN_VERSIONS):
        known = " and ".join(f"{each}x" for each in _KNOWN_VERSIONS)
        warnings.warn(f"Opwright knows PyG {known}, so PyG {torch_geometric.__version__} runs as it is", stacklevel=2)
    elif not is_enabled():
        _divert_all()
        block.callback(disable)
    return block


def disable() -> None:
    """Give PyG its own code back, and free all that was kept of graphs."""
    if is_enabled():
        from opwright.compat.pyg import graphs

        diverting.restore_all()
        graphs.forget_all()


def is_enabled() -> bool:
    return diverting.any_diverted()


def _divert_all() -> None:
    # These name PyG's internals, so they are imported only for a known version.
    from torch_geometric.template import module_from_template

    from opwright.compat.pyg import aggregations, graphs, linear, messages, pna, reversible

    def divert_generated(module: Any) -> Any:
        """PyG generates these methods for each class, when its first instance is built."""
        for name, faster in messages.GENERATED.items():
            if messages.is_generated(function := vars(module).get(name)):
                diverting.speed_up(function, faster)
        return module

    def generating(original: Callable[..., Any]) -> Callable[..., Any]:
        return lambda **arguments: divert_generated(original(**arguments))

    for part in aggregations, graphs, linear, messages, pna, reversible:
        for function, faster in part.FASTER.items():
            diverting.speed_up(function, faster)
    diverting.divert(module_from_template, generating)
    endings = tuple(messages.GENERATED)
    for name in list(sys.modules):
        if name.endswith(endings) and (module := sys.modules.get(name)):
            divert_generated(module)
