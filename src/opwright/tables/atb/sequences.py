"""PadOperation and UnpadOperation, and the lengths of sequences that lie end to end."""

from dataclasses import replace
from typing import Any

import numpy as np

from opwright.core.dtypes import int32, int64
from opwright.core.errors import ShapeError
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.tables.atb.formulas import formulas, require_within
from opwright.tables.atb.operation import Operation, Request, Sample, ow, require_dtype
from opwright.tables.binding import Binding


def drawn_lengths(rng: np.random.Generator, batch: int, longest: int, total: int | None = None) -> Array:
    """From 1 to `longest`, and the same for all of a row's inputs. Raises ValueError if none have this total."""
    own = np.random.default_rng(rng.bit_generator.seed_seq)  # type: ignore[arg-type]
    if total is None:
        return own.integers(1, longest, batch, endpoint=True)
    spare = min(longest, total) - 1
    return 1 + np.bincount(own.choice(batch * spare, total - batch, replace=False) // max(spare, 1), minlength=batch)


def _paddings_before(lengths: Array, longest: int) -> Array:
    """For each token, how many pads the sequences before its own have."""
    pads = longest - lengths
    return np.repeat(pads.cumsum() - pads, lengths)


def _pad(request: Request) -> Binding:
    x, offsets, lengths, ids = request.filled_inputs("tmpOut", "paddingOffset", "seqLen", "inputIds")
    for spec, dtype in ((offsets, int32), (lengths, int32), (ids, int64)):
        require_dtype(spec, dtype)
    for spec in (x, ids):
        spec.with_rank(2)
    (tokens, hidden), (batch, longest) = x.sizes, ids.sizes
    lengths.matching((batch, 1), "a length for each row of inputIds")
    request.assume(offsets.shape == (1, tokens), "a paddingOffset of another shape than (1, tokens)")

    def check(x: Array, offsets: Array, lengths: Array, ids: Array) -> None:
        require_within("seqLen", lengths, 1, longest)
        if (total := lengths.sum()) > tokens:
            raise ShapeError("seqLen", f"adds up to {total}", f"at most the rows of tmpOut, {tokens}")

    def run(x: Array, offsets: Array, lengths: Array, ids: Array) -> list[Any]:
        return [ow.gather(x, ow.subtract(ow.cumsum(lengths[:, 0], axis=0), 1), axis=0)]

    def oracle(x: Array, offsets: Array, lengths: Array, ids: Array) -> list[Any]:
        return [x[lengths.cumsum() - 1]]

    def drawn(rng: np.random.Generator) -> Array:
        return drawn_lengths(rng, batch, longest, tokens)

    draws = {1: lambda rng: _paddings_before(drawn(rng), longest), 2: drawn}
    return replace(formulas([Spec((batch, hidden), x.dtype)], run, oracle, check=check), draws=draws)


def _unpad(request: Request) -> Binding:
    ids, offsets, count, lengths = request.filled_inputs("inputIds", "cumOffsetsNow", "tokenNum", "seqLen")
    for spec, dtype in ((ids, int64), (offsets, int32), (count, int64), (lengths, int32)):
        require_dtype(spec, dtype)
    ids.with_rank(2)
    batch, longest = ids.sizes
    for spec in (offsets, lengths):
        spec.matching((batch, 1), "a value for each row of inputIds")
    count.matching((1, 1), "a single value")

    def check(ids: Array, offsets: Array, count: Array, lengths: Array) -> None:
        require_within("seqLen", lengths, 0, longest)
        if count.item() != lengths.sum():
            raise ShapeError("tokenNum", f"holds {count.item()}", f"the sum of seqLen, {lengths.sum()}")

    def run(ids: Array, offsets: Array, count: Array, lengths: Array) -> list[Any]:
        before, unused = ow.pad(offsets[:-1], pads=(1, 0, 0, 0)), (0, ids.size - count.item())
        tokens = ow.compress(ids, ow.less(np.arange(longest, dtype=np.int32), lengths))
        shifts = ow.run_length_decode(before[:, 0], lengths[:, 0])
        return [ow.pad(tokens, pads=unused)[None], before, ow.pad(shifts, pads=unused)[None]]

    def oracle(ids: Array, offsets: Array, count: Array, lengths: Array) -> list[Any]:
        rows, columns = np.nonzero(np.arange(longest) < lengths)
        before, (tokens, shifts) = np.roll(offsets, 1), np.zeros((2, 1, ids.size), np.int64)
        before[0] = 0
        tokens[0, : len(rows)], shifts[0, : len(rows)] = ids[rows, columns], before[rows, 0]
        return [tokens, before, shifts]

    def drawn(rng: np.random.Generator) -> Array:
        return drawn_lengths(rng, batch, longest)

    outputs = [Spec((1, ids.size), int64), Spec((batch, 1), int32), Spec((1, ids.size), int32)]
    draws = {1: lambda rng: (longest - drawn(rng)).cumsum(), 2: lambda rng: drawn(rng).sum(), 3: drawn}
    return replace(formulas(outputs, run, oracle, check=check), draws=draws)


PAD = Operation("PadOperation", _pad, {}, [Sample({}, "20,48;1,20;5,1;5,9", "float16;int32;int32;int64")])
UNPAD = Operation("UnpadOperation", _unpad, {}, [Sample({}, "5,37;5,1;1,1;5,1", "int64;int32;int64;int32")])
