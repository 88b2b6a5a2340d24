"""A call that does not fit the signature is told what would."""

import inspect
import pickle
import re

import numpy as np
import pytest

import opwright as ow

X, IDS = np.ones((2, 3), np.float32), np.array([0, 1])


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: ow.mean(X, 0), "mean(x, axis=0)"),
        (lambda: ow.astype(X, "float32"), "astype(x, dtype='float32')"),
        (lambda: ow.astype(X, np.float32), "dtype=numpy.float32"),
        (lambda: ow.astype(X), "astype: dtype is missing"),
        (lambda: ow.reshape(X, 3, 2), "shape=(3, 2)"),
        (lambda: ow.roll(X, 1, 0), "shift=1, axis=0"),
        (lambda: ow.group_reduce(X, ow.Groups(IDS, size=2), "mean"), "reduce='mean'"),
        (lambda: ow.concat(X, X), "in one list"),
        (lambda: ow.add(X, X, X), "out by keyword"),
        (lambda: ow.reshape(X, 1, 1, 1, 3, 2), "shape, out by keyword"),
        (lambda: ow.sum(X, 0, keepdims=True), "axis=0"),
        (lambda: ow.sum(X, None), "axis=None"),
        (lambda: ow.fuse(lambda x: ow.mean(x, 0))(X), "axis=0"),
        (lambda: ow.with_backend(ow.mean, "reference")(X, 0), "axis=0"),
        (lambda: ow.with_backend(np.mean, "cpu"), "an operator's function"),
        (lambda: ow.Groups(IDS, 2), "Groups(ids, size="),
        (lambda: ow.sum(each for each in X), "list(x)"),
        (lambda: ow.sum([1, None]), "x holds None"),
    ],
)
def test_the_error_says_what_would_do(call, advice):
    with pytest.raises(ow.OpError, match=re.escape(advice)) as caught:
        call()
    assert isinstance(caught.value, TypeError)


def test_a_call_with_a_plan_refuses_surplus_arguments_too():
    for _ in range(3):
        assert ow.sum(X) == 6
    with pytest.raises(ow.ArgumentTypeError):
        ow.sum(X, 0)


def test_the_signature_is_the_declared_one():
    assert list(inspect.signature(ow.astype).parameters) == ["x", "dtype", "out"]


@pytest.mark.parametrize(
    ("parts", "text"),
    [
        (("x", (2, 3), "rank 1"), "x is (2, 3); expected rank 1"),
        ((ow.Spec((), "int8", "x"), "has rank 0", 2), "x has rank 0; expected 2"),
        (("x must be a matrix",), "x must be a matrix"),
    ],
)
def test_a_rule_may_raise_with_other_parts_than_three_strings(parts, text):
    assert str(pickle.loads(pickle.dumps(ow.ShapeError(*parts)))) == text


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_an_index_into_an_empty_axis_is_out_of_range(backend):
    with pytest.raises(ow.IndexRangeError):
        ow.with_backend(ow.put_along_axis, backend)(X[:, :0], np.zeros((2, 3), int), X, axis=1)
