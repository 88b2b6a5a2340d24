"""Each mapped operator against what TensorFlow itself gave, refusals included. See record_tensorflow.py."""

import json
import os
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from models.support import FIXTURES, assert_close, const, node, placeholder, saved_and_loaded, tf_file

import opwright as ow
from opwright.core.dtypes import as_dtype
from opwright.models.errors import UnsupportedError
from opwright.models.from_tensorflow.table import TRANSLATIONS

pytest.importorskip("tensorboard")

RECORD = Path(os.environ.get("OPWRIGHT_TENSORFLOW_RECORD", FIXTURES / "tensorflow.jsonl"))
CASES = defaultdict(list)
for line in RECORD.read_text(encoding="utf-8").splitlines():
    CASES[re.search(r'op: \\"(\w+)', line)[1]].append(json.loads(line))

# TensorFlow rounds halves after each step, and we round once.
TOLERANCES = {"float16": 1e-2, "bfloat16": 6e-2, "float32": 1e-5, "float64": 1e-7}


def array_of(dtype, shape, elements):
    dtype = as_dtype(dtype).numpy
    return np.array(elements, np.zeros((), dtype).real.dtype).view(dtype).reshape(shape)


def forms_of(inputs):
    """The inputs as constants; fed, with an unknown first size; and fed, with nothing known."""
    yield [const(name, x) for name, x in inputs.items()], {}
    yield [placeholder(name, [None, *x.shape[1:]][: x.ndim] or None, x.dtype) for name, x in inputs.items()], inputs
    yield [placeholder(name, None, x.dtype) for name, x in inputs.items()], inputs


def check(case, folder, backend="reference", through_a_file=False):
    inputs = {f"x{place}": array_of(*each) for place, each in enumerate(case["inputs"])}
    for sources, feeds in forms_of(inputs):
        path = tf_file(folder, *sources, f"node {{ {case['node']} }}")
        try:
            graph = saved_and_loaded(ow.load(path), folder) if through_a_file else ow.load(path)
            got = list(graph.run(feeds, backend=backend).values())
        except ow.OpError as error:
            if isinstance(error, UnsupportedError) and "complex" in str(error):
                return
            assert case["results"] is None, f"{error} for {case}"
            continue
        assert case["results"] is not None, f"TensorFlow refuses {case}"
        assert len(got) == len(case["results"])
        # The rest of a batch norm's results are scratch space.
        for y, expected in list(zip(got, case["results"], strict=True))[: 3 if "BatchNorm" in case["node"] else None]:
            tolerance = TOLERANCES.get(expected[0], 0)
            try:
                assert_close(y, array_of(*expected), tolerance, tolerance)
            except AssertionError as error:
                raise AssertionError(f"got {y!r} for {case}") from error


@pytest.mark.parametrize("operator", CASES)
def test_an_operator_does_what_tensorflow_does(operator, tmp_path):
    for case in CASES[operator]:
        check(case, tmp_path)


def test_every_operator_can_be_saved_and_loaded(tmp_path):
    pytest.importorskip("onnx")
    for cases in CASES.values():
        check(cases[0], tmp_path, through_a_file=True)


def test_a_bad_segment_is_reported_against_the_number_of_segments(tmp_path):
    sources = const("x", [1.0, 2.0]), placeholder("ids", [2], "int32"), const("n", 3, "int32")
    graph = ow.load(tf_file(tmp_path, *sources, node("y", "UnsortedSegmentSum", "x", "ids", "n")))
    with pytest.raises(ow.OpError, match=r"at position 1; expected values in \[0, 3\)"):
        graph.run({"ids": np.int32([-1, 3])}, backend="reference")


def test_the_record_covers_the_table():
    # TensorFlow's CPU has no kernel for these any more, or never had. test_tensorflow_graphs.py has them.
    others = {
        "AccumulateNV2",
        "CompareAndBitpack",
        "TopK",
        *(f"Segment{kind}V2" for kind in ("Sum", "Max", "Min", "Prod")),
    }
    assert set(TRANSLATIONS) - set(CASES) == others
