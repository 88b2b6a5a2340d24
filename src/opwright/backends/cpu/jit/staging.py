"""Plain Python control flow on run-time values.

Python cannot overload `if`, `while`, `and` or `not`, so a staged function is run from its syntax tree. A test whose
value is known is decided at once. Any other emits a branch, and both sides are run. `while` and `for ... in range()`
emit loops, a `for` over a staged generator emits its body at each `yield`, and any other `for` is unrolled. A nested
`def` is staged too. All the rest, calls included, is ordinary Python.
"""

import ast
import builtins
import inspect
import operator
import pathlib
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache, partial, wraps
from types import CodeType
from typing import Any, NoReturn, TypeVar, cast

from opwright.backends.cpu.jit.paths import MismatchError, Names, Path, Variable, joined, loop_head
from opwright.backends.cpu.jit.staged_operators import applied, truth, unchanging
from opwright.backends.cpu.jit.values import Vector, builder, word

Function = TypeVar("Function", bound=Callable[..., Any])

_RESULT = "the result"


def staged(function: Function) -> Function:
    """Let a function branch and loop on run-time values. Each call emits its instructions afresh."""
    signature = inspect.signature(function)

    @wraps(function)
    def run(*arguments: Any, **keywords: Any) -> Any:
        given = signature.bind(*arguments, **keywords)
        given.apply_defaults()
        call = _Call(function, given.arguments)
        return call if inspect.isgeneratorfunction(function) else call.result()

    return cast(Function, run)


@cache
def _definitions(file: str) -> dict[int, ast.FunctionDef]:
    """By first line, which is the first decorator's if there is one."""
    found, statements = {}, list[Any](ast.parse(pathlib.Path(file).read_bytes(), file).body)
    for each in statements:
        statements += getattr(each, "body", []) + getattr(each, "orelse", [])
        if isinstance(each, ast.FunctionDef):
            found[each.decorator_list[0].lineno if each.decorator_list else each.lineno] = each
    return found


@cache
def _compiled(definition: ast.FunctionDef, file: str) -> CodeType:
    return compile(ast.Module([definition], []), file, "exec")


def _stores(node: ast.AST) -> Iterator[ast.Name]:
    """Comprehensions and nested functions have names of their own."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.comprehension | ast.FunctionDef):
            yield from _stores(child)
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node


@lru_cache(4096)
def _assigned_in(node: ast.AST) -> set[str]:
    return {name.id for name in _stores(node)}


@cache
def _assigned_after(function: ast.FunctionDef, statement: ast.stmt) -> set[str]:
    return {name.id for name in _stores(function) if name.lineno > statement.lineno}


class _Call:
    def __init__(self, function: Any, arguments: Names) -> None:
        self.code = function.__code__
        cells = zip(self.code.co_freevars, function.__closure__ or (), strict=True)
        self.outer = ChainMap({name: cell.cell_contents for name, cell in cells}, function.__globals__, vars(builtins))
        self.names, self.reachable = arguments, True
        self.returns: list[Path] = []
        self.breaks: list[Path] = []
        self.continues: list[Path] = []
        self.consume: Callable[[Any], bool] | None = None
        """For a generator: emits the body of the loop over it, and tells whether that can go on to another turn."""

    def __iter__(self) -> NoReturn:
        raise TypeError(f"only a `for` statement in a staged function can run the generator {self.code.co_name}")

    def run_to_end(self) -> None:
        self.run([*_definitions(self.code.co_filename)[self.code.co_firstlineno].body, ast.Return(None)])

    def result(self) -> Any:
        self.run_to_end()
        names = joined(self.returns)
        if _RESULT not in names:
            raise MismatchError(f"{self.code.co_name} returns values of different types")
        return names[_RESULT]

    def leave(self, paths: list[Path]) -> None:
        if self.reachable:
            paths.append(Path(builder().block, self.names))
        self.reachable = False

    def join(self, paths: list[Path]) -> None:
        self.reachable = bool(paths)
        if paths:
            self.names = joined(paths)

    def fork(self, test: Any, holds: Callable[[], None], fails: Callable[[], None]) -> None:
        if isinstance(test, bool):
            return holds() if test else fails()
        before, paths = self.names, list[Path]()
        blocks = builder().append_basic_block("then"), builder().append_basic_block("else")
        builder().cbranch(test.ir, *blocks)
        for block, side in zip(blocks, (holds, fails), strict=True):
            builder().position_at_end(block)
            self.names, self.reachable = dict(before), True
            side()
            self.leave(paths)
        return self.join(paths)

    def choose(self, test: Any, chosen: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        def keep(side: Callable[[], Any]) -> None:
            self.names[_RESULT] = side()

        self.fork(test, partial(keep, chosen), partial(keep, otherwise))
        if _RESULT not in self.names:
            raise MismatchError("a choice at run time is between values of different types")
        return self.names.pop(_RESULT)

    def run(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            try:
                if self.reachable:
                    self.execute(statement)
            except Exception as error:
                error.add_note(f"staging {self.code.co_filename}:{statement.lineno}")
                raise

    def execute(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Expr(ast.Yield(ast.expr() as value)) if self.consume:
                self.reachable = self.consume(self.evaluate(value))
            case ast.Expr(ast.YieldFrom(source)):
                item = ast.Name("the item", ast.Store())
                passing_on = ast.copy_location(ast.Expr(ast.Yield(item)), statement)
                self.iterate(ast.For(item, source, [passing_on], []))
            case ast.FunctionDef(name, decorator_list=[]):
                self.names[name] = self.closure(statement)
            case ast.Expr(value):
                self.evaluate(value)
            case ast.Assign(targets, value):
                result = self.evaluate(value)
                for target in targets:
                    self.assign(target, result)
            case ast.AnnAssign(target, value=ast.expr() as value):
                self.assign(target, self.evaluate(value))
            case ast.AugAssign(ast.Subscript(owner, key), op, value):
                items, place = unchanging(self.evaluate(owner)), self.evaluate(key)
                items[place] = applied(op, items[place], self.evaluate(value))
            case ast.AugAssign(target, op, value):
                self.assign(target, applied(op, unchanging(self.evaluate(target)), self.evaluate(value)))
            case ast.If(test, body, orelse):
                self.fork(self.test(test), partial(self.run, body), partial(self.run, orelse))
            case ast.While(test, body, orelse=[]):
                self.loop(statement, partial(self.test, test), partial(self.run, body))
            case ast.For(iter=ast.Call(ast.Name("range"), bounds), orelse=[]):
                given = self.items(bounds)
                self.count(statement, *([0] if len(given) == 1 else []), *given)
            case ast.For(orelse=[]):
                self.iterate(statement)
            case ast.Return(value):
                self.names = {_RESULT: self.evaluate(value) if value else None}
                self.leave(self.returns)
            case ast.Break():
                self.leave(self.breaks)
            case ast.Continue():
                self.leave(self.continues)
            case _:
                raise NotImplementedError(f"this {type(statement).__name__} statement cannot be staged")

    def assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.names[name] = value
            case ast.Subscript(owner, key):
                unchanging(self.evaluate(owner))[self.evaluate(key)] = value
            case ast.Attribute(owner, "value") if isinstance(variable := self.evaluate(owner), Variable):
                variable.value = value
            case ast.Tuple(targets):
                for each, item in zip(targets, value, strict=True):
                    self.assign(each, item)
            case _:
                raise NotImplementedError(f"an assignment to {ast.unparse(target)} cannot be staged")

    def loop(
        self, statement: ast.stmt, test: Callable[[], Any], body: Callable[[], None], steps: Names | None = None
    ) -> None:
        """Each of the names in `steps` grows by its step after a turn."""
        changing = _assigned_in(statement).union(steps or ())
        carried, repeat = loop_head({name: value for name, value in self.names.items() if name in changing})
        enclosing = self.breaks, self.continues
        self.names, self.breaks, self.continues = self.names | carried, [], []
        self.fork(test(), body, partial(self.leave, self.breaks))
        self.leave(self.continues)
        self.join(self.continues)
        if self.reachable:
            repeat(self.names | {name: self.names[name] + step for name, step in (steps or {}).items()})
        self.join(self.breaks)
        self.breaks, self.continues = enclosing

    def count(self, statement: ast.For, start: Any, stop: Any, step: Any = 1) -> None:
        """A step that is known only at run time must be positive."""
        counter = f"the counter of line {statement.lineno}"
        short_of = operator.lt if isinstance(step, Vector) or step > 0 else operator.gt

        def turn() -> None:
            self.assign(statement.target, self.names[counter])
            self.run(statement.body)

        self.names[counter] = word(start)
        self.loop(statement, lambda: short_of(self.names[counter], stop), turn, {counter: step})
        self.names.pop(counter, None)

    def closure(self, definition: ast.FunctionDef) -> Callable[..., Any]:
        """It sees the values that names have here, so it may not read one that is assigned further on."""
        read = {node.id for node in ast.walk(definition) if isinstance(node, ast.Name)} - _assigned_in(definition)
        read -= {node.arg for node in ast.walk(definition) if isinstance(node, ast.arg)}
        if stale := read & _assigned_after(_definitions(self.code.co_filename)[self.code.co_firstlineno], definition):
            raise NotImplementedError(f"{definition.name} reads {min(stale)}, which changes later; pass it in")
        scope = {**self.outer, **self.names}
        exec(_compiled(definition, self.code.co_filename), scope)
        scope[definition.name] = staged(scope[definition.name])
        return cast(Callable[..., Any], scope[definition.name])

    def iterate(self, statement: ast.For) -> None:
        source = self.evaluate(statement.iter)
        if isinstance(source, _Call):
            self.inline(statement, source)
        else:
            self.unroll(statement, source)

    def inline(self, statement: ast.For, generator: "_Call") -> None:
        """What the body changes waits in variables, since the generator's own loops and branches lie between turns."""
        before, enclosing, self.breaks = self.names, (self.breaks, self.continues), []
        changing = _assigned_in(statement) - _assigned_in(statement.target)
        carried = {name: Variable(before[name], name) for name in before if name in changing}
        steady = {name: before[name] for name in before if name not in _assigned_in(statement)}

        def resume() -> None:
            self.names, self.reachable = steady | {name: each.value for name, each in carried.items()}, True

        def turn(item: Any) -> bool:
            resume()
            self.take_turn(statement, item)
            if self.reachable:
                for name, variable in carried.items():
                    variable.value = self.names.get(name)
            return self.reachable

        generator.consume = turn
        generator.run_to_end()
        generator.join(generator.returns)
        if generator.reachable:
            resume()
            self.leave(self.breaks)
        self.join(self.breaks)
        self.breaks, self.continues = enclosing

    def take_turn(self, statement: ast.For, item: Any) -> None:
        self.continues = []
        self.assign(statement.target, item)
        self.run(statement.body)
        self.leave(self.continues)
        self.join(self.continues)

    def unroll(self, statement: ast.For, source: Any) -> None:
        block = builder().block
        items, enclosing, self.breaks = list(source), (self.breaks, self.continues), []
        if builder().block is not block:
            raise NotImplementedError("a generator that emits branches must be staged")
        for item in items:
            if self.reachable:
                self.take_turn(statement, item)
        self.leave(self.breaks)
        self.join(self.breaks)
        self.breaks, self.continues = enclosing

    def test(self, node: ast.expr) -> Any:
        if isinstance(node, ast.BoolOp):
            return self.connect(node.op, [partial(self.test, each) for each in node.values])
        return truth(self.evaluate(node))

    def connect(self, op: ast.boolop, operands: Sequence[Callable[[], Any]]) -> Any:
        first = operands[0]()
        if len(operands) == 1:
            return first
        test, rest = truth(first), partial(self.connect, op, operands[1:])
        if isinstance(op, ast.And):
            return self.choose(test, rest, lambda: False if first is test else first)
        return self.choose(test, lambda: True if first is test else first, rest)

    def compare(self, left: Any, ops: Sequence[ast.cmpop], others: Sequence[ast.expr]) -> Any:
        right = self.evaluate(others[0])
        holds = applied(ops[0], left, right)
        if len(ops) == 1:
            return holds
        return self.choose(truth(holds), partial(self.compare, right, ops[1:], others[1:]), lambda: False)

    def items(self, nodes: Sequence[ast.expr]) -> list[Any]:
        found: list[Any] = []
        for node in nodes:
            found += self.evaluate(node.value) if isinstance(node, ast.Starred) else [self.evaluate(node)]
        return found

    def evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                if name in self.names:
                    return self.names[name]
                if name in self.code.co_varnames or name in self.code.co_cellvars:
                    raise NameError(f"{name} is unset, or has another type, on some path to here")
                return self.outer[name]
            case ast.Constant(value):
                return value
            case ast.Attribute(owner, name):
                return getattr(unchanging(self.evaluate(owner)), name)
            case ast.BinOp(left, op, right):
                return applied(op, self.evaluate(left), self.evaluate(right))
            case ast.Call(function, arguments, keywords) if all(each.arg for each in keywords):
                callee, given = self.evaluate(function), self.items(arguments)
                return callee(*given, **{str(each.arg): self.evaluate(each.value) for each in keywords})
            case ast.Subscript(owner, key) if not isinstance(key, ast.Slice):
                return self.evaluate(owner)[self.evaluate(key)]
            case ast.Tuple(items):
                return tuple(self.items(items))
            case ast.Compare(left, ops, others):
                return self.compare(self.evaluate(left), ops, others)
            case ast.UnaryOp(ast.Not(), operand):
                holds = self.test(operand)
                return not holds if isinstance(holds, bool) else ~holds
            case ast.UnaryOp(op, operand):
                return applied(op, self.evaluate(operand))
            case ast.BoolOp(op, operands):
                return self.connect(op, [partial(self.evaluate, each) for each in operands])
            case ast.IfExp(test, chosen, otherwise):
                return self.choose(self.test(test), partial(self.evaluate, chosen), partial(self.evaluate, otherwise))
        if any(isinstance(each, ast.NamedExpr) for each in ast.walk(node)):
            raise NotImplementedError("an assignment within an expression cannot be staged")
        # Comprehensions, lambdas and so on are left to Python, and so cannot branch at run time.
        return eval(compile(ast.Expression(node), self.code.co_filename, "eval"), {**self.outer, **self.names})
