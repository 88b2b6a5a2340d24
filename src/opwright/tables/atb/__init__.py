"""ATB's own operators, whose parameters, inputs and rules differ from our declarations."""

from opwright.tables.atb import (
    activation,
    attention,
    cache,
    elewise,
    index_add,
    linear,
    moves,
    norms,
    ordering,
    reductions,
    rope,
    selections,
    sequences,
)

OPERATIONS = (
    *(activation.ACTIVATION, elewise.ELEWISE, index_add.INDEX_ADD),
    *(moves.CONCAT, moves.REPEAT, moves.SLICE, moves.SPLIT, moves.TRANSDATA, moves.TRANSPOSE),
    *(reductions.CUMSUM, reductions.REDUCE, reductions.SOFTMAX),
    *(selections.FILL, selections.GATHER, selections.ONEHOT, selections.WHERE),
    *(attention.PAGED_ATTENTION, attention.SELF_ATTENTION, cache.RESHAPE_AND_CACHE, linear.LINEAR, rope.ROPE),
    *(norms.LAYER_NORM, norms.RMS_NORM),
    *(ordering.GATING, ordering.NONZERO, ordering.SORT, sequences.PAD, sequences.UNPAD),
)
