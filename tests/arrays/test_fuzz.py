"""Seeded fuzzing of the readers of columns, on nested and encoded Arrow types."""

import datetime
import decimal
from contextlib import suppress
from random import Random

import numpy as np
import pytest
from support.mangling import seeds

import opwright as ow

pd, pa = map(pytest.importorskip, ["pandas", "pyarrow"])

LEAVES = {
    **dict.fromkeys([pa.int8(), pa.uint64(), pa.float32(), pa.duration("ms"), pa.date32(), pa.time32("s")], int),
    pa.timestamp("us", "Asia/Tokyo"): int,
    pa.date64(): lambda day: datetime.date(2000, 1, 1 + day),
    pa.float16(): np.float16,
    pa.bool_(): bool,
    pa.string(): str,
    pa.binary(1): lambda byte: bytes([byte]),
    pa.decimal128(5, 1): decimal.Decimal,
    pa.null(): lambda _: None,
}


def drawn(random, length, depth=0):
    """It is a slice of a longer array, at each level."""
    skipped, share = random.randrange(10), random.choice([0, 0, 0.3])
    total = skipped + length
    nulls = pa.array([random.random() < share for _ in range(total)], pa.bool_())
    form = random.choice(["leaf"] * (2 + 4 * depth) + ["rows", "rows", "dictionary", "lists", "struct", "runs"])
    if form == "leaf":
        kind, make = random.choice(list(LEAVES.items()))
        array = pa.array([None if null else make(random.randrange(9)) for null in nulls.to_pylist()], kind)
    elif form == "rows":
        width = random.randint(1, 3)
        array = pa.FixedSizeListArray.from_arrays(drawn(random, total * width, depth + 1), width, mask=nulls)
    elif form == "dictionary":
        codes = [None if null else random.randrange(4) for null in nulls.to_pylist()]
        kind = random.choice([pa.int8(), pa.uint8(), pa.uint64()])
        array = pa.DictionaryArray.from_arrays(pa.array(codes, kind), drawn(random, 4, depth + 1))
    elif form == "lists":
        array = pa.ListArray.from_arrays(list(range(total + 1)), drawn(random, total, depth + 1))
    elif form == "struct":
        array = pa.StructArray.from_arrays([drawn(random, total, depth + 1)], ["a"])
    else:
        array = pa.RunEndEncodedArray.from_arrays([total + 1], drawn(random, 1, 9))[:total]
    return array[skipped:]


def elements_of(item, kind):
    """One at a time, by pyarrow's own scalars. None is a row that is null."""
    if pa.types.is_fixed_size_list(kind):
        items = item.values if item is not None and item.is_valid else [None] * kind.list_size
        return [each for item in items for each in elements_of(item, kind.value_type)]
    return pa.array([None if item is None else item.as_py()], kind).to_numpy(zero_copy_only=False).tolist()


@seeds
def test_any_column_gives_its_elements_or_is_refused(seed):
    concat, factorize = (ow.with_backend(each, "reference") for each in (ow.concat, ow.factorize))
    for random in (Random(f"{seed} {turn}") for turn in range(200)):
        array = drawn(random, random.choice([0, 1, 5, 20]))
        cut = random.randint(0, len(array))
        chunked = pa.chunked_array([array[:cut], array[cut:]])
        for column in array, chunked, pd.Series(pd.arrays.ArrowExtensionArray(chunked)):
            if pa.types.is_dictionary(array.type):
                with suppress(ow.DTypeError):
                    ids, labels = factorize(column)[0].tolist(), list(map(repr, array.to_pylist()))
                    assert len(set(ids)) >= len(set(labels)) and len(set(zip(ids, labels, strict=True))) == len(
                        set(ids)
                    )
                continue
            with suppress(ow.DTypeError):
                found = concat([column])
                expected = [each for item in array for each in elements_of(item, array.type)]
                np.testing.assert_array_equal(found.ravel(), np.array(expected, found.dtype), err_msg=str(array.type))
