"""Repeated calls on tensors, which machine code reads through DLPack."""

import gc
import mmap
import re
import sys
import weakref
from pathlib import Path

import pytest
import torch

import opwright as ow
from opwright.arrays.torch import kernels
from opwright.arrays.torch.state import TENSORS
from opwright.backends.cpu.jit.variants import CHECKS_BOUNDS
from opwright.backends.cpu.runtime import dlpack, replay

X = torch.arange(36.0).reshape(6, 6)


def learned(function, *inputs, **attributes):
    for _ in range(3):
        function(*inputs, **attributes)


@pytest.mark.skipif(CHECKS_BOUNDS, reason="such calls are not replayed")
def test_a_repeated_call_skips_its_plan():
    learned(ow.add, 2, X)
    names = []
    sys.setprofile(lambda frame, *_: names.append(frame.f_code.co_name))
    try:
        y = ow.add(2, X)
    finally:
        sys.setprofile(None)
    assert y.equal(X + 2)
    assert not {"plan", "kernel"} & set(names)


@pytest.mark.skipif(not replay.IS_ON or sys.platform != "linux", reason="needs replays, and Linux's MAP_32BIT")
def test_a_tensor_at_a_low_address_needs_no_more_python():
    def python_calls(x):
        learned(ow.add, 2, x)
        names = []
        sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
        try:
            ow.add(2, x)
        finally:
            sys.setprofile(None)
        return names

    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    low, high = (torch.frombuffer(mmap.mmap(-1, 4096, flags | more), dtype=torch.float32)[5:] for more in (0x40, 0))
    if low.data_ptr() >= dlpack.PAST_ANY_OFFSET:
        pytest.skip("this machine maps nothing low")
    assert python_calls(low) == python_calls(high)
    assert ow.add(2, low).eq(2).all()


def test_every_difference_between_tensors_is_seen():
    wide = torch.arange(72.0).reshape(12, 6)
    tensors = [
        X,
        X.T,
        wide[3:9],
        wide[::2],
        X.view(torch.int32),
        X._neg_view(),
        torch.nn.Parameter(X),
        X[0].expand(6, 6),
    ]
    for x in [*tensors, X.clone().requires_grad_(), torch._efficientzerotensor(6, 6)] * 4:
        y = ow.flip(x, axis=0)
        assert (y.dtype, y.requires_grad, y.tolist()) == (x.dtype, x.requires_grad, x.clone().tolist()[::-1])
        with torch.no_grad():
            assert not ow.flip(x, axis=0).requires_grad
    complex_x = torch.complex(X, X)
    learned(ow.flip, complex_x, axis=0)
    assert ow.flip(complex_x.conj(), axis=0).equal(complex_x.conj().flip(0))
    assert ow.flip(X.to("meta"), axis=0).is_meta


def test_tensors_without_memory_are_refused_after_a_replay():
    whole = torch.ones(7, 6)
    learned(ow.negative, part := whole[1:])
    whole.untyped_storage().resize_(0)
    for x, message in [(part, "no storage"), (X.to_sparse(), "sparse")]:
        with pytest.raises(ow.DTypeError, match=message):
            ow.negative(x)


def test_a_script_holds_no_tensor():
    x = X.clone().requires_grad_()
    learned(ow.pack, [x, x])
    with torch.no_grad():
        learned(ow.pack, [x, x])
    reference = weakref.ref(x)
    del x
    gc.collect(0)
    assert reference() is None


def test_pytorch_offers_what_we_assume():
    header = Path(torch.__file__).parent.joinpath("include/ATen/dlpack.h").read_text()
    header = re.sub(r"/\*.*?\*/|//[^\n]*", "", header, flags=re.DOTALL)

    def fields(struct):
        return " ".join(re.findall(r"(\w+);", header.partition(f"}} {struct};")[0].rpartition("{")[2]))

    assert TENSORS is not None
    assert fields("DLTensor") == "data device ndim dtype shape strides byte_offset"
    assert fields("DLPackExchangeAPIHeader") == "version prev_api"
    assert fields("DLPackExchangeAPI").split()[dlpack._DLTENSOR_FROM_PY_OBJECT - 1] == "dltensor_from_py_object_no_sync"
    assert kernels._openmp() is not None or "OpenMP" not in torch.__config__.parallel_info()
