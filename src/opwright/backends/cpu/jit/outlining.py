"""Emitting a hot loop as a function of its own, so that it shares no registers with what surrounds it."""

from collections.abc import Callable

from llvmlite import ir

from opwright.backends.cpu.jit.control import require
from opwright.backends.cpu.jit.values import WORD, Word, builder, emitting_to, word


def outlined(body: Callable[..., None], *words: Word) -> None:
    """Run `body` on the words. It may use no other value of the caller's, and its bad data is the caller's too."""
    if type(builder()) is not ir.IRBuilder:  # One that checks bounds serves a single function.
        body(*map(word, words))
        return
    module = builder().module
    function = ir.Function(module, ir.FunctionType(WORD, [WORD] * len(words)), module.get_unique_name("outlined"))
    function.linkage = "internal"
    function.attributes.add("noinline")
    function.attributes.add("nounwind")
    with emitting_to(ir.IRBuilder(function.append_basic_block())):
        body(*map(word(0).having, function.args))
        builder().ret(WORD(0))
    require(word(0).having(builder().call(function, [word(each).ir for each in words])) == word(0))
