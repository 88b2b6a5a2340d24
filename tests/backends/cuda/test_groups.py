"""The group family's kernels: their answers, their bounds, and their machine code."""

import pytest
from group_scenarios import LARGE, SCENARIOS, WITH_GROUPS
from test_machine_code import check


@pytest.mark.parametrize("scenario", SCENARIOS, ids=str)
def test_strategy(device, scenario):
    device("scenario", scenario)


@pytest.mark.parametrize("scenario", WITH_GROUPS, ids=str)
def test_a_call_with_groups_neither_sorts_nor_waits(device, scenario):
    device("group_checks.never_waits", scenario)


@pytest.mark.parametrize("scenario", WITH_GROUPS, ids=str)
def test_garbage_in_a_groups_stays_within_bounds(device, scenario):
    device("group_checks.stays_within_bounds", scenario)


@pytest.mark.parametrize("scenario", LARGE, ids=str)
def test_compiles_with_no_atomics_and_no_spills(compiler, scenario):
    kernels = compiler("compiled", scenario)
    assert kernels
    check(kernels, has_formula=True)
    for name, _, resources in kernels:
        assert not resources["STACK"], name
