"""The process in which `--impl`'s function runs. Its arguments are the function's name and a socket's descriptor."""

import faulthandler
import runpy
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from opwright.core import system
from opwright.core.dtypes import as_dtype
from opwright.core.parameters import Array
from opwright.tables.subjects.wire import receive, send
from opwright.tables.timing import time_of

Reply = tuple[dict[str, Any], list[Array]]


def load(target: str) -> Callable[..., Any]:
    module, _, name = target.rpartition(":")
    first, *rest = name.split(".")
    if module.endswith(".py"):
        sys.path.insert(0, str(Path(module).resolve().parent))
        names = runpy.run_path(module)
    else:
        names = vars(import_module(module))
    if first not in names:
        raise LookupError(f"{module} has no {first}")
    function: Callable[..., Any] = reduce(getattr, rest, names[first])
    if not callable(function):
        raise TypeError(f"{name} is not a function")
    return function


def reply_to(function: Callable[..., Any], request: dict[str, Any], inputs: list[Array]) -> Reply:
    operator, parameters = request["operator"], request["parameters"]
    try:
        result = function(operator, parameters, inputs)
    except Exception as error:
        return {"refusal": _described(error)}, []
    if not isinstance(result, list | tuple):
        return {"fault": f"returned a {type(result).__name__}; expected a list of arrays"}, []
    for output in result:
        if not isinstance(output, np.ndarray | np.generic):
            return {"fault": f"returned a {type(output).__name__} as an output; expected a NumPy array"}, []
        if as_dtype(output.dtype).kind == "opaque":
            return {"fault": f"returned an array of dtype {output.dtype}"}, []
    return {}, [np.asarray(output) for output in result]


def _timed(function: Callable[..., Any], request: dict[str, Any], inputs: list[Array]) -> Reply:
    try:
        return {"seconds": time_of(lambda: function(request["operator"], dict(request["parameters"]), inputs))}, []
    except Exception as error:
        return {"fault": f"raised when called again to be timed: {_described(error)}"}, []


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error)[:2000]}"


def main(target: str, descriptor: str) -> None:
    link = system.become_worker(descriptor)
    faulthandler.enable()
    try:
        function = load(target)
    except Exception as error:
        send(link, {"fault": _described(error)})
        return
    send(link, {})
    with suppress(EOFError, ConnectionError):
        while True:
            request, inputs = receive(link)
            # The runner ends a call that hangs. This ends it if the runner itself was killed.
            system.end_process_in(request["alarm"])
            reply = (_timed if request["timed"] else reply_to)(function, request, inputs)
            system.end_process_in(0)
            send(link, *reply)


if __name__ == "__main__":
    main(*sys.argv[1:])
