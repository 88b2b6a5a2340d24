"""Long calls are cut into parts, between which Python handles Ctrl-C, and long windows cost no more than short ones."""

import signal

import numpy as np
import pytest

import opwright as ow
from opwright.backends.cpu.runtime import jobs
from opwright.backends.cpu.runtime.rehearsal import in_python


@pytest.mark.parametrize("dtype", ["float64", "uint64"])
@pytest.mark.parametrize(("shape", "ksize"), [((30_000,), (10_000,)), ((90, 80), (50, 3)), ((300, 40), (60, 1))])
def test_long_windows_of_wide_elements_share_their_work(dtype, shape, ksize):
    x = np.random.default_rng(0).integers(0, 2000, shape).astype(dtype)
    x.flat[::7001] = np.nan if dtype == "float64" else 2**63
    windows = np.lib.stride_tricks.sliding_window_view(x, ksize)
    every = np.s_[:: 1 + len(windows) // 200]
    found = np.unravel_index(windows[every].reshape(*windows[every].shape[: x.ndim], -1).argmax(-1), ksize)
    corners = np.indices(windows.shape[: x.ndim])[:, every]
    expected = np.ravel_multi_index(tuple(corners + found), shape)
    np.testing.assert_array_equal(ow.max_pool_indices(x, ksize=ksize, strides=1)[every], expected)


def test_ctrl_c_stops_a_remainder_of_huge_quotients(monkeypatch):
    def interrupt(*arrays):
        in_python(lambda *_: signal.raise_signal(signal.SIGINT), *arrays)

    def interrupted(whole, parts, result):
        return in_parts(whole, [parts[0], interrupt, *parts[1:]], result)

    in_parts = jobs._interruptible
    monkeypatch.setattr(jobs, "_interruptible", interrupted)
    ow.set_num_threads(1)
    out = np.full(1_000_003, -1.0)
    with pytest.raises(KeyboardInterrupt):
        ow.fmod(np.full(out.shape, 2.0**60), 3, out=out)
    assert (out[0], out[-1]) == (1, -1)
