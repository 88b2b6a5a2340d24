"""Bits, runs and selection on the CUDA backend: each strategy's answers, and each kernel's machine code."""

import pytest
from gpu_bits import scenarios
from test_machine_code import check


@pytest.mark.parametrize("scenario", scenarios(), ids=str)
def test_strategy(device, scenario):
    device("scenario", scenario)


def test_rows_go_in_batches_that_bound_the_scratch(device):
    device("gpu_bits.in_batches")


def test_lengths_must_add_up_to_the_size(device):
    if device("has_card"):
        pytest.skip("on a card it is an assertion, which ends the process's use of the card")
    device("gpu_bits.wrong_total")


FIRST_OF_EACH = {each.operator: each for each in reversed(scenarios()) if each.operator not in ("run_ids", "compress")}


@pytest.mark.parametrize("scenario", FIRST_OF_EACH.values(), ids=str)
def test_machine_code(compiler, scenario):
    kernels = compiler("compiled", scenario)
    check(kernels)
    assert [name for name, _, resources in kernels if resources["STACK"]] == [], "registers spill"
    assert all("popc.b32" in ptx for name, ptx, _ in kernels if name == "_distances")
