"""Calls on arrays and tensors, with no Python between the arguments and the result.

Machine code reads a call's *signature*: its types, dtypes and ranks, and all its arguments but the integers and sizes.
A signature has a tree of scripts, one for each way through the planners that some call has taken. Where a guard fails,
it leads on to the script that went the other way there. Only a call that leaves the tree is rehearsed in Python.
"""

import os
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from opwright.backends.cpu.jit.variants import CHECKS_BOUNDS, Variant
from opwright.backends.cpu.runtime import cpython
from opwright.backends.cpu.runtime.dlpack import Reading, Tensors
from opwright.backends.cpu.runtime.rehearsal import NeedsDataError, Rehearsal, within
from opwright.backends.cpu.runtime.script import Instruction, Kind, Script
from opwright.backends.cpu.runtime.signature import Arguments, is_size
from opwright.core.errors import OpError
from opwright.core.handlers import forget_plans, keep_plan, new_plan_cache
from opwright.core.parameters import Array
from opwright.core.symbols import fixed

REPLAY = Variant("runtime.replay_kernel.replay")
IS_ON = os.environ.get("OPWRIGHT_REPLAY", "").strip() != "0" and not CHECKS_BOUNDS

_MOST_CANONICAL = 1 << 14
_MOST_TREE_BYTES, _FEWEST_SCRIPTS = 8 << 20, 64
# A full tree is given up once this many calls have missed it.
_MOST_MISSES = 4096
# After so many new starts, each for one more size that varies, all sizes are taken to.
_MOST_STARTS = 6
# Past this many, a float probably changes on every call. A signature is then rehearsed only if it comes again.
_MANY_SIGNATURES = 256
_LINK, _GUARD_WORDS = Instruction._fields.index("link"), len(Instruction._fields) + 2
_canonical: dict[Any, Any] = new_plan_cache()
"""Equal dtypes, strings and huge integers have one address in signatures."""


class Root(NamedTuple):
    code: int
    registers: int
    """The most that any script of the tree has."""


class Miss(NamedTuple):
    """After these words come the signature's, and then the frame's."""

    key: int
    """A hash of the signature."""
    stop: int
    """The address of the instruction that failed, or 0 if the signature has no tree."""
    signature_words: int
    arguments: int
    """The registers that hold them."""


class _Tree:
    """A size is taken for a constant until a call changes it. The tree then starts again, with a symbol there."""

    def __init__(self, constant: dict[int, int], known: list[object], starts: int) -> None:
        self.constant, self.known, self.starts = constant, known, starts
        self.root = np.zeros(len(Root._fields), np.int64)
        self.scripts: dict[int, Script] = {}
        self.bytes = self.misses = 0

    def constant_with(self, sizes: dict[int, int]) -> dict[int, int]:
        constant = {register: size for register, size in self.constant.items() if sizes[register] == size}
        return constant if constant == self.constant or self.starts < _MOST_STARTS else {}

    def script_at(self, address: int) -> tuple[Script | None, int]:
        """With it, the place in its code. Another thread may have replaced the tree that had the address."""
        for start, script in [*self.scripts.items()]:
            if 0 <= (place := (address - start) // 8) < len(script.code):
                return script, place
        return None, 0

    def add(self, script: Script) -> int:
        self.scripts[start := int(script.code.ctypes.data)] = script
        self.root[1] = max(self.root[1], script.registers)
        # Its outline, and what it keeps alive, such as a plan for exact sizes.
        self.bytes += 2 * script.code.nbytes + (4 << 10)
        return start


@cache
def _words_for_numpy_alone() -> Array:
    return np.array([*(cpython.api() or ()), *Reading()], np.int64)


def _never(*_: object) -> None:
    """In place of machine code."""


class Replayer:
    """Serves one function, whose first argument is `out` or None. It may depend on nothing but its arguments.

    Those are arrays, tensors, numbers, strings, objects that never change, and flat lists or tuples of all these.
    """

    def __init__(self, tensors: Tensors | None = None, *, sizes_vary: bool = False) -> None:
        """With `sizes_vary`, every size is a symbol from the first call on."""
        self._tensors, self._trees, self._sizes_vary = tensors, new_plan_cache(), sizes_vary
        self._met_once: dict[object, object] = {}
        self.array_types = (np.ndarray, *(tensors.types if tensors else ()))
        self.replay: Callable[..., Any] = _never
        """A built-in function of the arguments. It gives None for a call that needs `run`."""
        self._explained: Callable[..., Any] = _never
        if IS_ON and cpython.api() is not None:
            words = tensors.words if tensors else _words_for_numpy_alone()
            self.replay, self._explained = (
                cpython.builtin(REPLAY, (words, self._trees, _canonical, explains), tensors)
                for explains in (None, True)
            )

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(*arguments)`, which leaves a script for later calls."""
        arguments = fixed(arguments)
        with within(None):
            while type(result := self._explained(*arguments)) is bytes:
                if not self._learn(function, arguments, np.frombuffer(result, np.int64)):
                    break
            return function(*arguments) if result is None or type(result) is bytes else result

    def _learn(self, function: Callable[..., Any], arguments: Sequence[Any], report: Array) -> bool:
        """Whether the call is worth replaying again. If not, it has bad arguments or data, or sizes past any real."""
        miss = Miss(*report[: len(Miss._fields)].tolist())
        signature, frame = report[len(miss) :][: miss.signature_words], report[len(miss) + miss.signature_words :]
        if (known := _known_by_address(arguments)) is None:
            return False
        if _made_canonical(known):
            return True
        given = Arguments(arguments, signature, frame[: miss.arguments].tolist(), self._tensors)
        _, signed, found = self._trees.get(miss.key, (None, signature, None))
        tree: Any = found if np.array_equal(signed, signature) else None
        if tree is None and len(self._trees) >= _MANY_SIGNATURES and miss.key not in self._met_once:
            keep_plan(self._met_once, miss.key, None)
            return False
        constant = {} if self._sizes_vary else given.sizes if tree is None else tree.constant_with(given.sizes)
        grows = tree is not None and constant == tree.constant and tree.misses < _MOST_MISSES
        if grows and tree.bytes > _MOST_TREE_BYTES and len(tree.scripts) > _FEWEST_SCRIPTS:
            tree.misses += 1
            return False
        parent, place = tree.script_at(miss.stop) if grows else (None, 0)
        if parent and not Kind.LESS <= parent.code[place] <= Kind.NOT_EQUAL:
            return False
        if parent and parent.code[place + _LINK]:
            return True  # Another thread has just added it.
        outcomes = [int(frame[register]) for end, register in parent.outcomes if end <= place] if parent else []
        rehearsal = Rehearsal(miss.arguments, outcomes)
        try:
            script = rehearsal.script(function, given.stand_ins(rehearsal, constant))
        except (NeedsDataError, OpError):
            return False
        if parent is None:
            tree = _Tree(constant, known, tree.starts + 1 if tree else 1)
            tree.root[0] = tree.add(script)
            keep_plan(self._trees, miss.key, (tree.root, signature.copy(), tree))
        elif script.outline[: 8 * place] == parent.outline[: 8 * place]:
            assert script.outline[: 8 * (place + _GUARD_WORDS)] != parent.outline[: 8 * (place + _GUARD_WORDS)]
            parent.code[place + _LINK] = tree.add(script) + 8 * place
        else:  # Something else that plans depend on has changed, such as the CPUs that the process may use.
            self._trees.pop(miss.key, None)
            return False
        return True


def _known_by_address(arguments: Sequence[Any]) -> list[object] | None:
    """What must stay alive for a signature to keep its meaning; or None if contents that it misses could change."""
    leaves = [leaf for each in arguments for leaf in (each if type(each) in (list, tuple) else (each,))]
    known = [each.dtype if type(each) is np.ndarray else each for each in leaves]
    if any(isinstance(each, list | tuple | dict | np.ndarray) for each in known):
        return None
    known = [type(each) if hasattr(type(each), "__dlpack__") else each for each in known]
    return [_canonical.get(each, each) if _is_compared(each) else each for each in known]


def _is_compared(value: object) -> bool:
    return type(value) is str or (type(value) is int and not is_size(value)) or isinstance(value, np.dtype)


def _made_canonical(known: Sequence[object]) -> bool:
    """Whether any was new, and so the signature may have changed."""
    new = [each for each in known if _is_compared(each) and each not in _canonical]
    if new and len(_canonical) > _MOST_CANONICAL:
        forget_plans()
    _canonical.update({each: each for each in new})
    return bool(new)
