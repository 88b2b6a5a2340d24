"""Watching a function run, one instruction at a time, to tell `Effects` what each does.

Python shows a trace function the variables of a frame, but not its stack. So each frame has a shadow of its stack, with
the values that follow from the variables. An instruction that is not listed here makes all on that stack escape.
"""

import dis
import operator
import sys
import threading
import types
from collections.abc import Callable
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

from opwright.core import system
from opwright.core.errors import OpError
from opwright.core.symbols import Symbol
from opwright.graph.building.node import NotYetKnownError
from opwright.graph.tracing.effects import Effects
from opwright.graph.tracing.guards import MISSING
from opwright.graph.tracing.kinds import is_a, is_immutable, is_library, is_ours
from opwright.graph.tracing.reads import INNER_FUNCTION, TRACED, Gathering, Returned, Unknown
from opwright.graph.tracing.tracer import Tracer

watching: set[int] = set()
"""The threads on which a trace is under way."""
system.on_fork(after_in_child=lambda: watching.intersection_update([threading.get_ident()]))

CAN_WATCH = sys.version_info < (3, 16)
"""Each release of Python changes its instructions."""
_SINCE_3_15 = sys.version_info >= (3, 15)
_LAZY_IMPORT: Any = getattr(types, "LazyImportType", ())
_MOST_INSTRUCTIONS = 2_000_000
_MUTED = {"importlib", "_frozen_importlib", "logging", "warnings"}
_NULL = object()
_BESIDE_ITERATOR = [_NULL] * _SINCE_3_15
"""A loop keeps an index on the stack too. The shadow has it below the iterator, which may yet have to be received."""
_IGNORED = {
    *("NOP", "RESUME", "PRECALL", "MAKE_CELL", "COPY_FREE_VARS", "NOT_TAKEN", "DELETE_FAST", "RETURN_CONST"),
    "LIST_TO_TUPLE",
    *("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT", "RETURN_VALUE", "YIELD_VALUE"),
}
_DROPPING = {"POP_TOP", "POP_ITER", "STORE_FAST", "STORE_FAST_STORE_FAST"}
_GATHERING = {"BUILD_LIST", "BUILD_MAP", "BUILD_CONST_KEY_MAP"}
_ADDING = {"LIST_APPEND": 1, "LIST_EXTEND": 1, "DICT_MERGE": 1, "DICT_UPDATE": 1, "MAP_ADD": 2}
_OPERATIONS = {
    *("BINARY_OP", "COMPARE_OP", "UNARY_NEGATIVE", "UNARY_POSITIVE", "UNARY_INVERT", "BUILD_SET", "BUILD_STRING"),
    *("FORMAT_VALUE", "FORMAT_SIMPLE", "FORMAT_WITH_SPEC", "CONVERT_VALUE"),
}
_INDEX_ARITHMETIC = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}


class _Step(NamedTuple):
    name: str
    instruction: dis.Instruction
    following: int
    """The offset that comes next, unless it jumps."""

    @property
    def effect(self) -> int:
        return dis.stack_effect(self.instruction.opcode, self.instruction.arg)


@lru_cache(256)
def _steps(code: CodeType) -> dict[int, _Step]:
    """By offset. A prefix has the step that it extends, since Python may report either or both."""
    steps: dict[int, _Step] = {}
    instructions, following = list(dis.get_instructions(code)), -1
    for place, each in reversed(list(enumerate(instructions))):
        name = each.opname.replace("_BORROW", "").replace("_FORWARD_IF", "_IF").replace("_BACKWARD_IF", "_IF")
        # Python skips some of the instructions that end a loop, so the shadow drops the iterator by itself.
        if name == "END_FOR" or (sys.version_info >= (3, 13) and instructions[place - 1].opname == "END_FOR"):
            name = "NOP"
        steps[each.offset] = steps[following] if name == "EXTENDED_ARG" else _Step(name, each, following)
        following = each.offset
    return steps


class _Shadow:
    """The stack of one frame. Below its bottom lie values that have escaped."""

    def __init__(self, frame: FrameType, reads: Effects) -> None:
        self.frame, self.reads, self.steps = frame, reads, _steps(frame.f_code)
        self.functions = reads.entered(frame)
        self.stack: list[Any] = []
        self.last: _Step | None = None
        self.keywords = False
        self.loops: dict[int, tuple[Any, Unknown]] = {}
        """For each loop, its iterator and any one of its elements."""
        if _SINCE_3_15 and frame.f_code.co_name == "<genexpr>":
            self.stack += *_BESIDE_ITERATOR, reads.iterator_in_generator(frame.f_locals[".0"])

    def pop(self, count: int) -> list[Any]:
        return [self.stack.pop() if self.stack else Unknown() for _ in range(count)][::-1]

    def forget(self) -> None:
        self.reads.escape(*[each for each in self.stack if type(each) is not Returned])
        self.stack.clear()

    def receive(self, code: CodeType, value: Any, *, watched: bool) -> bool:
        """Take what a call has returned, if it is what the instruction under way will push."""
        awaited = self.stack[-1] if self.stack else None
        if type(awaited) is Gathering:
            awaited.elements.extend(self.reads.elements(value))
            return True
        if (awaited is TRACED and not watched and is_a(value, Tracer)) or (
            type(awaited) is Returned and (awaited.code is code or (watched and awaited.code is None))
        ):
            self.stack[-1] = value
            return True
        return False

    def advance(self) -> None:
        offset, last = self.frame.f_lasti, self.last
        step = self.last = self.steps[offset]
        if step is last:
            return
        if self.stack and self.stack[-1] is TRACED:
            self.reads.escape(*self.reads.in_doubt)
        self.reads.in_doubt = ()
        if self.stack and (self.stack[-1] is TRACED or type(self.stack[-1]) is Returned):
            self.stack[-1] = Unknown()
        elif self.stack and type(self.stack[-1]) is Gathering:
            self.stack[-1] = self.stack[-1].result
        if last is not None and last.name.endswith(("FOR_ITER", "_OR_POP")):
            jumped = step is not self.steps[last.following]
            self.pop(jumped * (2 + len(_BESIDE_ITERATOR)) if last.name == "FOR_ITER" else (0 if jumped else 1))
        if step.name not in _IGNORED:
            self.stack += self.run(step) or ()

    def run(self, step: _Step) -> list[Any] | None:
        """Pop what the instruction pops, and return what it pushes."""
        name, reads, argument, count = step.name, self.reads, step.instruction.argval, step.instruction.arg or 0
        if name in _DROPPING or name.endswith(("IF_NONE", "IF_NOT_NONE")):
            self.pop(-step.effect)
        elif name in _GATHERING:
            return [Unknown(self.pop(1 - step.effect))]
        elif name in _ADDING:
            items = self.pop(_ADDING[name])
            items = items if name.endswith(("APPEND", "ADD")) else reads.entries(items[0])
            if len(self.stack) >= count and type(self.stack[-count]) is Unknown:
                self.stack[-count].sources.append(items)
            else:
                reads.escape(*items)
        elif name in _OPERATIONS:
            return [self.operation(step.instruction.argrepr, self.pop(1 - step.effect))]
        elif name.startswith(("LOAD_", "PUSH_NULL")):
            return self.load(step)
        elif name.startswith(("STORE_", "DELETE_")):
            return self.store(step)
        elif name in ("CALL", "CALL_KW", "CALL_FUNCTION_EX"):
            return [self.call(step)]
        elif name.endswith(("IF_TRUE", "IF_FALSE", "_OR_POP", "TO_BOOL", "UNARY_NOT")):
            reads.truth(value := self.pop(1)[0])
            return [value] if name.endswith("_OR_POP") else [] if "JUMP" in name else [Unknown()]
        elif name == "KW_NAMES":
            self.keywords = True
        elif name in ("COPY", "SWAP"):
            items = self.pop(count)
            return [*items, items[0]] if name == "COPY" else [items[-1], *items[1:-1], items[0]]
        elif name in ("BUILD_TUPLE", "BUILD_SLICE"):
            items = self.pop(1 - step.effect)
            return [_built(tuple if name == "BUILD_TUPLE" else slice, items)]
        elif name == "BINARY_SUBSCR":
            return [reads.item(*self.pop(2))]
        elif name == "BINARY_SLICE":
            owner, *ends = self.pop(3)
            return [reads.item(owner, _built(slice, ends))]
        elif name == "IS_OP":
            return [reads.identical(*self.pop(2))]
        elif name == "CONTAINS_OP":
            return [reads.contains(*self.pop(2)[::-1])]
        elif name == "GET_ITER":
            return [*_BESIDE_ITERATOR, reads.iterated(*self.pop(1))]
        elif name == "FOR_ITER":
            (iterator,) = self.pop(1)
            if self.loops.get(step.following, (None,))[0] is not iterator:
                self.loops[step.following] = iterator, Unknown(*reads.elements(iterator))
            return [iterator, self.loops[step.following][1]]
        elif name in ("UNPACK_SEQUENCE", "UNPACK_EX"):
            elements = reads.elements(self.pop(1)[0])
            return [Unknown(*elements, *[elements] * (name == "UNPACK_EX"))] * (1 + step.effect)
        elif name in ("MAKE_FUNCTION", "SET_FUNCTION_ATTRIBUTE"):
            self.pop(1 - step.effect)
            return [INNER_FUNCTION]
        elif name == "CALL_INTRINSIC_1" and step.instruction.argrepr == "INTRINSIC_LIST_TO_TUPLE":
            return None
        elif name == "IMPORT_NAME":
            return [self.imported(argument, *self.pop(2))]
        elif name == "IMPORT_FROM":
            (module,) = self.pop(1)
            return [module, reads.attribute(module, argument)]
        else:
            self.forget()
        return None

    def operation(self, symbol: str, operands: list[Any]) -> Any:
        if symbol == "[]":
            return self.reads.item(*operands)
        if symbol in _INDEX_ARITHMETIC and all(type(each) in (int, Symbol) for each in operands):
            return _INDEX_ARITHMETIC[symbol](*operands)
        return self.reads.operation(operands, in_place=symbol.endswith("=") and symbol not in ("==", "!=", "<=", ">="))

    def variable(self, name: str) -> Any:
        if name in self.frame.f_code.co_freevars:
            self.reads.cells(self.functions, name)
        return self.frame.f_locals.get(name, Unknown())

    def load(self, step: _Step) -> list[Any] | None:
        name, argument = step.name, step.instruction.argval
        if name in ("LOAD_CONST", "LOAD_SMALL_INT"):
            return [argument]
        if name == "LOAD_COMMON_CONSTANT":
            return [vars(dis)["_common_constants"][step.instruction.arg]]
        if name == "PUSH_NULL":
            return [_NULL]
        if name == "LOAD_CLOSURE":
            self.variable(argument)  # An inner function may read it, and has no cell that is known.
            return [Unknown()]
        if name.startswith("LOAD_FAST") or name == "LOAD_DEREF":
            return [self.variable(each) for each in (argument if type(argument) is tuple else [argument])]
        if name in ("LOAD_GLOBAL", "LOAD_NAME"):
            if name == "LOAD_NAME" and argument in self.frame.f_locals:
                return [self.frame.f_locals[argument]]
            scope = self.frame.f_globals
            if is_a(scope.get(argument), _LAZY_IMPORT):
                scope[argument] = scope[argument].resolve()  # The instruction would, and so break its own guard.
            return [*[_NULL] * (step.effect - 1), self.reads.global_name(self.frame, argument)]
        if name in ("LOAD_ATTR", "LOAD_METHOD"):
            return [*[_NULL] * step.effect, self.reads.attribute(self.pop(1)[0], argument)]
        if name == "LOAD_SUPER_ATTR":
            _, kind, owner = self.pop(3)
            return [*[_NULL] * (step.effect + 2), self.reads.super_attribute(kind, owner, argument)]
        self.forget()
        return None

    def store(self, step: _Step) -> list[Any] | None:
        name, reads, argument = step.name, self.reads, step.instruction.argval
        if name == "STORE_FAST_LOAD_FAST":
            (value,) = self.pop(1)
            return [value if argument[0] == argument[1] else self.variable(argument[1])]
        operands = self.pop(-step.effect)
        value = operands.pop(0) if name.startswith("STORE") else MISSING
        if name.endswith("_ATTR"):
            reads.store_attribute(operands[0], argument, value)
        elif name.endswith(("_SUBSCR", "_SLICE")):
            reads.store_item(operands[0], operands[1] if len(operands) == 2 else _built(slice, operands[1:]), value)
        elif name.endswith("_GLOBAL"):
            reads.changes(self.frame.f_globals, argument, reads.global_name(self.frame, argument), value)
        elif name.endswith("_DEREF") and argument in self.frame.f_code.co_freevars:
            for cell in reads.cells(self.functions, argument):
                reads.changes(cell, argument, self.frame.f_locals.get(argument, MISSING), value)
        return None

    def call(self, step: _Step) -> Any:
        count = (step.instruction.arg or 0) + 2 if step.name == "CALL" else 1 - step.effect
        function, *arguments = (each for each in self.pop(count) if each is not _NULL)
        positional, self.keywords = step.name == "CALL" and not self.keywords, False
        if step.name == "CALL_KW":
            arguments.pop()
        elif step.name == "CALL_FUNCTION_EX":
            arguments = [Unknown(*self.reads.entries(each)) for each in arguments]
        if _SINCE_3_15 and function is INNER_FUNCTION and count == 2 and arguments:
            return self.reads.generator_over(*arguments)
        if function is id and is_a(arguments[0], Tracer) and self.frame.f_globals.get("__name__") != "copy":
            self.reads.identified(arguments[0])
        if function is super and not arguments:
            arguments = [self.variable(each) for each in ("__class__", self.frame.f_code.co_varnames[0])]
        return self.reads.call(function, arguments, positional=positional)

    def imported(self, name: str, level: Any, names: Any) -> Any:
        # The function is about to do the same, which then finds the module loaded.
        module = __import__(name, self.frame.f_globals, None, names, level)
        key = next(key for key, each in list(sys.modules.items()) if each is module)
        self.reads.guards.read(f"{self.reads.guards.constant(sys.modules)}[{key!r}]", module, key)
        return module


def _built(kind: type, items: list[Any]) -> Any:
    if kind is slice:
        return slice(*items) if is_immutable(tuple(items)) else Unknown(*items)
    return Unknown(items) if Unknown in map(type, items) else tuple(items)


class Watcher:
    def __init__(self, reads: Effects) -> None:
        self.reads = reads
        self.refusal: BaseException | None = None
        """It stands even if the function catches it, since the plain function would have gone another way."""
        self._shadows: dict[FrameType, _Shadow] = {}
        self._running: list[_Shadow] = []
        self._muted: FrameType | None = None
        self._left = _MOST_INSTRUCTIONS

    def run(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self.reads.guards.read(self.reads.guards.constant(function), function, "the function")
        self.reads.call(function, [Unknown(*args, *kwargs.values())], positional=False)
        earlier, on_call = sys.gettrace(), self._on_call
        sys._getframe().f_trace_opcodes = True  # Python 3.12 reports none unless some frame asks beforehand.
        watching.add(threading.get_ident())
        sys.settrace(on_call)
        try:
            _probe()
            return function(*args, **kwargs)
        finally:
            undisturbed = sys.gettrace() is on_call and self._left < _MOST_INSTRUCTIONS
            sys.settrace(earlier)
            watching.discard(threading.get_ident())
            self._shadows.clear()
            if not undisturbed:
                self.reads.give_up("runs under a debugger")

    def _on_call(self, frame: FrameType, *_: object) -> Any:
        if self._muted is not None or self._left <= 0:
            return None
        module, code = frame.f_globals.get("__name__") or "", frame.f_code
        frame.f_trace_lines = False
        if code is _probe.__code__:
            self._left -= 1
        elif module == "opwright.graph.tracing.fused":
            pass
        elif module == "torch._dynamo.eval_frame":  # What it runs in a function's place cannot be watched.
            self.reads.give_up("calls a function under torch.compile")
        elif is_ours(frame) or module.partition(".")[0] in _MUTED:
            self._muted = frame  # Nothing that these call in turn is the function's doing.
            return self._on_muted
        elif not is_library(module) and not self._serves_library(frame, module):
            if frame not in self._shadows:
                self._shadows[frame] = _Shadow(frame, self.reads)
            self._running.append(self._shadows[frame])
            frame.f_trace = self._on_event  # Python 3.13 looks for it when opcodes are asked for.
            frame.f_trace_opcodes = True
            return self._on_event
        return None

    def _serves_library(self, frame: FrameType, module: str) -> bool:
        """The standard library is watched only where watched code calls it."""
        is_standard = module.partition(".")[0] in sys.stdlib_module_names
        return is_standard and bool(self._running) and frame.f_back is not self._running[-1].frame

    def _on_muted(self, frame: FrameType, event: str, value: Any) -> Any:
        if event == "return":
            self._muted = None
            if self._running and value is not None:  # None also stands for an exception.
                self._running[-1].receive(frame.f_code, value, watched=False)
        return self._on_muted

    def _on_event(self, frame: FrameType, event: str, value: Any) -> Any:
        if self._left <= 0 or (shadow := self._shadows.get(frame)) is None:
            return None
        try:
            if event == "opcode":
                self._left -= 1
                if not self._left:
                    self.reads.give_up("runs too long to be watched")
                shadow.advance()
            elif event == "return":
                self._returned(shadow, value)
            elif event == "exception":
                if issubclass(value[0], OpError | NotYetKnownError):
                    self.refusal = self.refusal or value[1]
                if not (value[0] is StopIteration and shadow.last and shadow.last.name == "FOR_ITER"):
                    shadow.forget()
                    shadow.last = None
        except OpError as error:
            self.refusal = self.refusal or error
        except Exception:
            # The instruction is about to raise the same error.
            self.reads.give_up(f"handles an error in {frame.f_code.co_name}")
            shadow.stack.clear()
        return self._on_event

    def _returned(self, shadow: _Shadow, value: Any) -> None:
        self._running.pop()
        if shadow.last and shadow.last.name == "YIELD_VALUE":
            shadow.stack[-1:] = [Unknown()]
            self.reads.escape(value)
            return
        del self._shadows[shadow.frame]
        if not (shadow.last and shadow.last.name.startswith("RETURN")):
            return  # It has raised.
        if self._running:
            if not self._running[-1].receive(shadow.frame.f_code, value, watched=True):
                self.reads.escape(value)
        else:
            self.reads.look_through(value)


def _probe() -> None:
    """A call of it is reported unless this thread is inside a trace function already, as at a debugger's prompt."""
