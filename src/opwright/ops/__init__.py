"""The built-in operators, in a folder for each family. A file here needs no mention anywhere else."""

import pkgutil
from collections.abc import Callable
from importlib import import_module
from typing import Any

from opwright.core.registry import FUNCTIONS


def builtin_functions() -> list[Callable[..., Any]]:
    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        import_module(module.name)
    # An operator whose name starts with an underscore only serves others.
    public = [function for name, function in FUNCTIONS.items() if not name.startswith("_")]
    return [function for function in public if function.__module__.startswith(f"{__name__}.")]
