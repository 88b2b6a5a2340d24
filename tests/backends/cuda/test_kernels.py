"""The CUDA backend's answers: on the card if there is one, and otherwise in Triton's interpreter."""

import pytest
from gpu_scenarios import LARGE, SCENARIOS

import opwright as ow
from opwright.ops import builtin_functions

CASES = [(each.__name__, place) for each in builtin_functions() for place in range(len(ow.declaration(each).cases))]


@pytest.mark.parametrize(("name", "place"), CASES)
def test_declared_case(device, name, place, exhaustive):
    device("declared_case", name, place, exhaustive or device("has_card"))


@pytest.mark.parametrize("scenario", SCENARIOS, ids=str)
def test_strategy(device, scenario):
    device("scenario", scenario)


@pytest.mark.parametrize(("dtype", "index"), [("int8", -1), ("int64", 1 << 32), ("uint8", 6), ("uint64", 1 << 63)])
def test_a_bad_index_raises_before_any_write(device, dtype, index):
    device("bad_index", dtype, index)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_results_are_rounded_once(device, dtype):
    device("rounding", dtype)


def test_half_products_are_summed_widely(device):
    device("half_products_are_summed_widely")


@pytest.mark.parametrize("check", ["untouched_slices", "overlapping_out", "lazy_views", "far_offsets"])
def test_memory(device, check):
    device(check)


@pytest.mark.parametrize("function", ["avg_pool1d", "avg_pool1d_backward"])
def test_work_per_output_does_not_grow_with_the_window(device, function):
    assert max(device("loads_per_output", function, ksize) for ksize in (64, 1000, 30_000, 1_000_000)) < 12


@pytest.mark.parametrize("scenario", LARGE, ids=str)
def test_a_full_card_repeats_its_bits_on_the_current_stream(card, scenario):
    card("repeats_on_a_side_stream", scenario)


def test_more_positions_than_int32_counts(card):
    card("many_elements")


def test_a_fused_graph(device):
    device("gpu_graphs.gives_the_cpus_answer")


@pytest.mark.parametrize("name", ["mean", "one large group", "ones", "dot", "window", "dilated"])
def test_a_long_sum_does_not_drift(device, name):
    device("long_sum", name)


def test_zeros_absorb_in_products(device):
    device("zeros_absorb_in_products")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_parts_may_be_out_of_range(device, dtype):
    device("parts_out_of_range", dtype)
