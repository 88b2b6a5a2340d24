import numpy as np
import pytest

import opwright as ow
from opwright.backends.cpu.runtime.model import chain_of, modelled


@pytest.mark.parametrize(
    ("parts", "chain"),
    [([[1, 2, 3]], 6), ([[1, 1], [1, 1]], 2), ([[1, 1, 1, 1], []], 2), ([[1], [1], [9, 1, 1]], 9), ([[], []], 0)],
)
def test_idle_threads_help_with_the_turns_of_others(parts, chain):
    assert chain_of(parts) == chain


def test_a_modelled_call_does_its_work_and_leaves_no_plan_behind():
    x, threads, results = np.arange(1 << 20, dtype=np.float32), ow.get_num_threads(), []
    with modelled(16) as model:
        assert ow.get_num_threads() == 16
        for _ in range(2):
            launch, between = model.costs(lambda: results.append(ow.negative(x)))
        with pytest.raises(ow.IndexRangeError):
            model.costs(lambda: ow.gather(x, np.array([1 << 20])))
    assert launch.name.startswith("elementwise.")
    assert launch.work / 16.001 <= launch.chain <= launch.work
    assert between.chain == between.work
    assert ow.get_num_threads() == threads
    assert len(model.costs(lambda: results.append(ow.negative(x)))) == 1
    assert all(np.array_equal(each, -x) for each in results)
