"""Fast, repeatable scatter, bit, run, layout and window operators for tensors."""

from importlib import import_module as _import_module
from importlib.util import find_spec as _find_spec

_import_module("opwright.core.forks")  # Its hooks must be there before anything loads on first use.
_import_module("opwright.core.cpus")  # It tells threadpoolctl about our threads.
_import_module("opwright.arrays")  # It tells the core which adaptors exist.
_import_module("opwright.models")  # It tells the core how a graph is saved.
_import_module("opwright.core.registry").LOADERS["composites"] = lambda: _import_module(
    "opwright.graph.running.composites"
)

__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    if name.isidentifier() and _find_spec(f"opwright.{name}") and not name.startswith("_"):
        return _import_module(f"opwright.{name}")
    # The public names load on first use, so that `opwright --help` does not wait for NumPy.
    public = _import_module("opwright.api").PUBLIC
    globals().update(public, __all__=sorted(public))
    if name not in globals():
        raise AttributeError(f"module 'opwright' has no attribute {name!r}")
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(_import_module("opwright.api").PUBLIC)
