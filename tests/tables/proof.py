"""The judge, judged: kernels that are right in several ways and wrong in several ways, on generated tables.

`python tests/tables/proof.py ROWS` prints the figures. The kernels share no code with Opwright.
"""

import math
import sys
from collections import Counter
from pathlib import Path

import numpy as np

from opwright.tables.generation.family import family_of
from opwright.tables.generation.generator import generate
from opwright.tables.reader import Record
from opwright.tables.runner import verdict, with_trial
from opwright.tables.trial import Answer, Settings
from opwright.tables.writer import cells_of

ORDERS = "sequential", "reversed", "pairwise", "blocked"
LANES = 16


def is_float(x):
    return "float" in x.dtype.name


def widened(x, flaw=""):
    """In the type that is summed in."""
    if is_float(x):
        return x if x.itemsize > 2 or flaw == "sums in half precision" else x.astype(np.float32)
    return x.astype(np.uint64 if x.dtype.kind == "u" else np.int64)


def padded(terms, multiple):
    return np.concatenate([terms, np.zeros((*terms.shape[:-1], -terms.shape[-1] % multiple), terms.dtype)], -1)


def total(terms, how):
    """The sum along the last axis."""
    if how == "dropped tail":
        terms = terms[..., : terms.shape[-1] // LANES * LANES]
    if not terms.shape[-1]:
        return np.zeros(terms.shape[:-1], terms.dtype)
    while how == "pairwise" and terms.shape[-1] > 1:
        terms = padded(terms, 2)[..., ::2] + padded(terms, 2)[..., 1::2]
    if how == "blocked":
        blocks = padded(terms, LANES)
        terms = total(blocks.reshape(*terms.shape[:-1], blocks.shape[-1] // LANES, LANES), "sequential")
    return np.add.accumulate(terms[..., ::-1] if how == "reversed" else terms, -1, terms.dtype)[..., -1]


def reduce_sum(how, x, axis=None, keepdims=False, skip_nan=False, mean=False):
    axes = range(x.ndim) if axis is None else [each % x.ndim for each in np.atleast_1d(axis).astype(int)]
    terms = x.astype(np.float64) if mean and not is_float(x) else widened(x, how)
    terms = np.moveaxis(terms, axes, range(-len(axes), 0))
    count = math.prod(x.shape[each] for each in axes)
    terms = terms.reshape(*terms.shape[: x.ndim - len(axes)], count)
    skipped = (terms != terms) & skip_nan
    sums = total(np.where(skipped, 0, terms), how)
    sums = sums / (count - skipped.sum(-1) + (how == "off by one")).astype(terms.dtype) if mean else sums
    return (np.expand_dims(sums, tuple(axes)) if keepdims else sums).astype(x.dtype if is_float(x) else terms.dtype)


def cumsum(how, x, axis=None, exclusive=False, reverse=False):
    x, axis = (x.ravel(), 0) if axis is None else (x, axis)
    sums = np.moveaxis(widened(x, how), axis, -1)[..., :: -1 if reverse else 1].copy()
    if exclusive != (how == "off by one"):
        sums = np.roll(sums, 1, -1)
        sums[..., :1] = 0
    if how == "pairwise":
        for step in 1 << np.arange(sums.shape[-1].bit_length()):
            sums[..., step:] = sums[..., step:] + sums[..., :-step]
    else:
        width = LANES if how == "blocked" else max(sums.shape[-1], 1)
        for start in range(0, sums.shape[-1], width):
            carry = sums[..., start - 1 : start] if start else sums.dtype.type(0)
            sums[..., start : start + width] = carry + np.add.accumulate(sums[..., start : start + width], -1)
    return np.moveaxis(sums[..., :: -1 if reverse else 1], -1, axis).astype(x.dtype if is_float(x) else sums.dtype)


def softmax(how, x, axis=-1):
    values = np.moveaxis(widened(x), axis, -1)
    powers = np.exp(values - (0 if how == "no shift" else values.max(-1, keepdims=True, initial=-np.inf)))
    return np.moveaxis(powers * (1 / total(powers, how))[..., None], -1, axis).astype(x.dtype)


def scattered(sums, indices, terms, how):
    if how in ("pairwise", "blocked") and len(indices) > (8 if how == "pairwise" else LANES):
        middle = len(indices) // 2 if how == "pairwise" else (len(indices) - 1) // LANES * LANES
        later = scattered(np.zeros_like(sums), indices[middle:], terms[middle:], how)
        return scattered(sums, indices[:middle], terms[:middle], how) + later
    if how == "lost duplicate":
        sums[indices] += terms
    else:
        order = (
            slice(len(indices) // LANES * LANES)
            if how == "dropped tail"
            else slice(None, None, -(how == "reversed") or 1)
        )
        np.add.at(sums, indices[order], terms[order])
    return sums


def index_add(how, x, indices, updates, axis=0, alpha=1):
    if "complex" in x.dtype.name:
        pairs = [each[..., None].copy().view(f"f{x.itemsize // 2}") for each in (x, updates)]
        return index_add(how, pairs[0], indices, pairs[1], axis % x.ndim, alpha).copy().view(x.dtype)[..., 0]
    sums, terms = (np.moveaxis(widened(each, how), axis, 0).copy() for each in (x, updates))
    alpha = terms.dtype.type(alpha) if is_float(x) else np.int64(alpha).astype(terms.dtype)
    indices = (indices.astype(np.int64) + (how == "off by one")) % max(len(sums), 1)
    how_summed = "sequential" if len(indices) > 1024 and how == "blocked" else how
    sums = scattered(sums, indices, terms if how == "ignored alpha" else alpha * terms, how_summed)
    return np.moveaxis(sums, 0, axis).astype(x.dtype)


def atb_index_add(how, x, indices, updates, fourth, indexType, axis=0):
    if indexType == 1:
        return index_add(how, x, indices, updates, axis, float(fourth[0]))
    return index_add(how, x, indices[: fourth[0]], updates[: fourth[0]])


def avg_pool1d(how, x, ksize, strides=None, pads=(0, 0), dilations=1, axis=-1, **flags):
    values, strides = np.moveaxis(widened(x, how), axis, -1), strides or ksize
    width, reach = values.shape[-1], (ksize - 1) * dilations + 1
    room = width + sum(pads) - reach
    starts = np.arange(1 + (-(-room // strides) if flags.get("ceil_mode") else room // strides)) * strides - pads[0]
    places = starts[: -1 if starts[-1] >= width else None, None] + dilations * np.arange(ksize)
    inside = (places >= 0) & (places < width)
    divisors = (places < width + pads[1] if flags.get("count_include_pad") else inside).sum(-1)
    if how == "wrong last divisor":
        divisors[-1] = ksize
    with_zero = np.concatenate([values, np.zeros((*values.shape[:-1], 1), values.dtype)], -1)
    terms = with_zero[..., np.where(inside, places + (how == "off by one"), width)]
    if flags.get("skip_nan"):
        divisors, terms = divisors - np.isnan(terms).sum(-1), np.where(np.isnan(terms), 0, terms)
    return np.moveaxis(total(terms, how) / divisors.astype(values.dtype), -1, axis).astype(x.dtype)


def compare_and_bitpack(how, x, threshold):
    if is_float(x):
        x, threshold = x.astype(np.float64), np.asarray(threshold).astype(x.dtype).astype(np.float64)
    elif x.dtype != bool:
        x, threshold = x.astype(object), np.asarray(threshold).item()
    flags = x if x.dtype == bool else x >= threshold if how == "off by one" else x > threshold
    return np.packbits(flags, -1, "little" if how == "wrong bit order" else "big")


def gather(how, x, indices, axis=0):
    picked = np.take(x, indices.astype(np.int64) + (how == "off by one"), axis, mode="wrap")
    return picked + np.zeros((), x.dtype) if how == "copies by adding 0" else picked


def gelu(how, x, approximate="none"):
    y = widened(x) if is_float(x) else x.astype(np.result_type(x.dtype, np.float16))
    result, y = (x if is_float(x) else y).dtype, widened(y)
    if (approximate == "tanh") != (how == "other formula"):
        curve = np.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y**3))
    else:
        curve = np.vectorize(math.erf, [y.dtype])(y * math.sqrt(0.5))
    # At -inf the formula gives NaN, and the operator its limit.
    return np.where(y == -np.inf, 0, 0.5 * y * (1 + curve)).astype(result)


SUMMING = "dropped tail", "sums in half precision"
SCATTERING = *SUMMING, "off by one", "ignored alpha", "lost duplicate"
# By operator: the kernel, its right ways, and its wrong ways.
KERNELS = {
    "IndexAddOperation": (atb_index_add, ORDERS, SCATTERING),
    "index_add": (index_add, ORDERS, SCATTERING),
    "avg_pool1d": (avg_pool1d, ORDERS, (*SUMMING, "off by one", "wrong last divisor")),
    "sum": (reduce_sum, ORDERS, SUMMING),
    "mean": (lambda *a, **k: reduce_sum(*a, **k, mean=True), ORDERS, (*SUMMING, "off by one")),
    "cumsum": (cumsum, ("sequential", "pairwise", "blocked"), ("sums in half precision", "off by one")),
    "softmax": (softmax, ORDERS, ("dropped tail", "no shift")),
    "compare_and_bitpack": (compare_and_bitpack, ORDERS[:1], ("off by one", "wrong bit order")),
    "gather": (gather, ORDERS[:1], ("off by one", "copies by adding 0")),
    "gelu": (gelu, ORDERS[:1], ("other formula",)),
}


def with_one_wrong_element(y, rng):
    """An integer's lowest bit is flipped. A float is moved by a twentieth of the largest, or made finite."""
    if "complex" in y.dtype.name:
        return with_one_wrong_element(y[..., None].copy().view(f"f{y.itemsize // 2}"), rng).view(y.dtype)[..., 0]
    flat, place = y.flatten(), rng.integers(max(y.size, 1))
    if y.size and is_float(y):
        wide = flat.astype(np.float64)
        flat[place] = np.nan_to_num(wide[place], posinf=0, neginf=0) + abs(wide[np.isfinite(wide)]).max(initial=0) / 20
    elif y.size:
        flat.view(np.uint8)[place * y.itemsize] ^= 1
    return flat.reshape(y.shape)


def with_unwritten_tail(y):
    flat = y.flatten()
    flat[y.size // LANES * LANES :] = 0
    return flat.reshape(y.shape)


class Proof:
    def __init__(self):
        self.rows = self.right_runs = 0
        self.right_but_failed = []
        self.differed, self.caught = Counter(), Counter()
        """By operator and flaw: the rows where the flaw changed a bit of the result, and those that then failed."""

    def add(self, name, count, seed):
        settings, rng = Settings(seed, subject=self), np.random.default_rng(seed)
        rows = (named for named in generate(family_of(name), count * 2, seed) if not named[0].expected_error)
        for _, named in zip(range(count), rows, strict=False):
            cells = cells_of(*named)
            record = Record(Path(name), 0, "|".join(cells.values()), cells)
            with np.errstate(all="ignore"):
                outcome = with_trial(record, settings, lambda trial: self._try(trial, rng))
            assert outcome.status != "unsupported", (record.text, outcome.message)
            assert outcome.cause != "raised", (record.text, outcome.message)

    def _try(self, trial, rng):
        name = trial.row.operator
        kernel, orders, flaws = KERNELS[name]
        results = {how: np.asarray(kernel(how, *trial.inputs, **trial.row.parameters)) for how in (*orders, *flaws)}
        right = results[orders[0]]
        results["all zeros"] = np.zeros_like(right)
        results["unwritten tail"] = with_unwritten_tail(right)
        results["one wrong element"] = with_one_wrong_element(right, rng)
        self.rows += 1
        for how, result in results.items():
            if how in orders:
                self.right_runs += 1
                if not (outcome := verdict(trial, Answer([result]))).passed:
                    self.right_but_failed.append((how, trial.record.text, outcome.message))
            else:
                differs = result.tobytes() != right.tobytes()
                self.differed[name, how] += differs
                self.caught[name, how] += differs and not verdict(trial, Answer([result])).passed
        return outcome


if __name__ == "__main__":
    proof = Proof()
    for name in KERNELS:
        proof.add(name, int(sys.argv[1]) // len(KERNELS), seed=0)
    print(f"{proof.rows} rows; {len(proof.right_but_failed)} of {proof.right_runs} right results failed")
    for failure in proof.right_but_failed[:10]:
        print(*failure)
    print(f"{sum(map(bool, proof.caught.values()))} of {len(proof.caught)} wrong kernels were caught")
    for flaw in dict.fromkeys(flaw for _, flaw in proof.caught):
        caught, differed = (
            sum(n for key, n in each.items() if key[1] == flaw) for each in (proof.caught, proof.differed)
        )
        print(f"{flaw}: caught in {caught} of the {differed} rows where it changed the result")
