"""One script serves many sizes, and launches just what a plan for each of them would."""

import pytest
from backends.cpu.runtime.test_changing_sizes import FUNCTIONS as SWEPT

import opwright as ow
from opwright.backends.cpu.runtime import replay

pytestmark = pytest.mark.skipif(not replay.IS_ON, reason="nothing is replayed")

# These launch nothing of ours, and PyTorch's sorts really run.
SORTED_BY_PYTORCH = [ow.factorize, ow.factorize_columns, ow.unique]
FUNCTIONS = [
    pytest.param(*each.values, id=each.id, marks=pytest.mark.exhaustive)
    if each.values[0] in SORTED_BY_PYTORCH
    else each
    for each in SWEPT
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_replays_launch_what_plans_do(compiler, function, exhaustive):
    for series in range(6 if exhaustive else 1):
        compiler("gpu_series.replays_launch_what_plans_do", function.__name__, series, 60 if exhaustive else 20)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_no_long_axis_is_fixed(compiler, function):
    compiler("gpu_series.no_long_axis_is_fixed", function.__name__)


@pytest.mark.parametrize("check", ["integers_of_every_kind", "groups_and_gradients", "fused_functions"])
def test_launches(compiler, check):
    compiler(f"gpu_series.{check}")


@pytest.mark.parametrize("check", ["new_sizes", "a_replay_names_its_own_bound", "sizes_as_operands"])
def test_answers(device, check):
    device(f"gpu_programs.{check}")


def test_a_fused_function_serves_new_sizes(device):
    device("gpu_graphs.a_fused_function_serves_new_sizes")


def test_a_graph_reads_its_open_sizes(device):
    pytest.importorskip("onnx")
    device("gpu_graphs.a_graph_reads_its_open_sizes")
