"""Under OPWRIGHT_CHECK_BOUNDS=1, a kernel that strays raises IndexError and harms nothing."""

import numpy as np
import pytest
from support.processes import run_python

import opwright as ow
from opwright.backends.cpu.jit import compiler
from opwright.backends.cpu.jit.frame import own_words, scratch, tensor
from opwright.backends.cpu.jit.simd import load, pointer, prefetch, splat, store
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import stack_array
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.runtime import jobs
from opwright.core.dtypes import uint8

PLACES = ("array", "scratch", "table", "stack")


@staged
def strays(call, first, last, worker):
    """Each place has 256 bytes. It touches 8 of them, unless the offset says otherwise."""
    which, offset, stores = own_words(call)[0], own_words(call)[1], own_words(call)[2]
    table = pointer(own_words(call)[3], uint8)
    places = tensor(call, 0, uint8), scratch(call, 0, uint8), table, stack_array(uint8, 256)
    for number, place in enumerate(places):
        if which == number:
            prefetch(place, 1 << 20)
            if stores:
                store(place + offset, splat(1, uint8, 8))
            else:
                store(tensor(call, 1, uint8), load(place + offset, 8))


def outcome(place, offset, stores):
    memory, words = np.zeros((2, 768), np.uint8), [PLACES.index(place), offset, stores]
    run = jobs.job(Variant("jit.frame.strays"), [*words, memory[1, 256:512]], blocks=2, work=1 << 30, scratch=128)
    try:
        run(memory[0, 256:512], np.empty(8, np.uint8))
    except IndexError as error:
        assert not memory.any()
        return str(error)
    return "fine"


def check_strays():
    built = compiler.built
    compiler.built = lambda builder, constants: strays if builder == "jit.frame.strays" else built(builder, constants)
    ow.set_num_threads(2)
    for place in PLACES:
        # Scratch is aligned within a block that has up to 64 bytes to spare.
        spare = 64 * (place == "scratch")
        for stores, verb in enumerate(("loads", "stores")):
            assert outcome(place, 0, stores) == outcome(place, 248, stores) == "fine"
            for offset in (-1 - spare, 249 + spare):
                assert f"kernel jit.frame.strays {verb} 8 bytes out of bounds" in outcome(place, offset, stores), place
    assert outcome("array", 250, 0).endswith("at offset 250 from arguments[0], which has 256 bytes")
    assert "out of bounds" in outcome("array", 1 << 46, 1)


def test_a_stray_access_is_caught_and_real_kernels_pass(tmp_path):
    source = """
        import numpy as np, opwright as ow
        from backends.cpu.jit import test_bounds_check
        test_bounds_check.check_strays()
        x = np.arange(3000.0).reshape(30, 100)
        assert (ow.fuse(lambda a: ow.sum(a + a, axis=0))(x.T) == 2 * x.sum(axis=1)).all()
        print("checked")
    """
    assert run_python(source, OPWRIGHT_CHECK_BOUNDS=1, OPWRIGHT_CACHE_DIR=tmp_path) == "checked"


@pytest.mark.parametrize("value", ["0", "1"])
def test_only_checked_code_mentions_the_checks(value):
    source = """
        from opwright.backends.cpu.runtime.pool import ENTER
        print(b"opwright_bounds" in ENTER.machine_code())
    """
    assert run_python(source, OPWRIGHT_CHECK_BOUNDS=value) == str(value == "1")
