"""The CUDA backend in users' programs."""

import pytest


@pytest.mark.parametrize("with_groups", [False, True])
def test_gradients(device, with_groups):
    device("gpu_programs.gradients", with_groups)


@pytest.mark.parametrize(
    "check",
    [
        "a_deferred_step_never_waits",
        "the_blocks_function_raises_sooner",
        "a_block_that_ends_during_a_launch_loses_no_error",
    ],
)
def test_deferred_checks(device, check):
    device(f"gpu_programs.{check}")


SORTING = ["index_add", "group_reduce", "group_softmax"]
READING = ["gather", "gather_reduce", "gather_dot", "take_along_axis", "index_copy"]


@pytest.mark.parametrize(
    ("name", "by_radix"), [*((name, False) for name in SORTING + READING), *((name, True) for name in SORTING)]
)
def test_a_bad_index_stays_within_bounds_and_is_raised_later(device, name, by_radix):
    device("gpu_programs.a_bad_index_is_raised_later", name, by_radix)


@pytest.mark.parametrize("with_groups", [False, True])
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_under_torch_compile(card, mode, with_groups):
    card("gpu_programs.compiled", mode, with_groups)


@pytest.mark.parametrize(
    "check",
    [
        "captured",
        "a_capture_that_would_wait_is_refused",
        "a_scalar_on_the_host",
        "a_fused_function_reads_outside_tensors",
        "a_plan_serves_other_alignments",
    ],
)
def test_on_a_card(card, check):
    card(f"gpu_programs.{check}")
