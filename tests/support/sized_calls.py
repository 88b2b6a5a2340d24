"""Calls on a tensor of 6 columns, whose attributes or gradients depend on its number of rows."""

import torch

import opwright as ow


def ids_for(x):
    return torch.arange(x.size(0)) // 3


SIZED = {
    "group_reduce": lambda x: ow.group_reduce(x, ids_for(x), size=x.size(0) + 1, reduce="mean"),
    "gather_reduce": lambda x: ow.gather_reduce(x, ids_for(x), ids_for(x), x[:, 0], size=x.size(0), reduce="max"),
    "gather_dot": lambda x: ow.gather_dot(x, ids_for(x), x, ids_for(x)),
    "top_k": lambda x: ow.top_k(x, k=x.size(0) // 2, axis=0),
    "reshape": lambda x: ow.reshape(x, shape=(3, x.size(0), -1)),
    "broadcast_to": lambda x: ow.broadcast_to(x[:1], shape=(x.size(0), 6)),
    "broadcast": lambda x: ow.multiply(x, x[:, :1]),
    "sum": lambda x: ow.sum(x, axis=1),
    "mean": lambda x: ow.mean(x, axis=0),
    "max": lambda x: ow.max(x, axis=0),
    "split": lambda x: ow.split(x, sizes=(x.size(0) - 3, 3)),
    "concat": lambda x: ow.concat([x, x[2:]]),
    "slice": lambda x: ow.slice(x, starts=1, stops=x.size(0) - 2),
    "pad": lambda x: ow.pad(x, pads=(0, x.size(0), 0, 0)),
    "tile": lambda x: ow.tile(x, reps=(1, x.size(0))),
    "roll": lambda x: ow.roll(x, shift=x.size(0) // 2, axis=0),
    "take_along_axis": lambda x: ow.take_along_axis(x, ids_for(x)[:, None], axis=0),
    "index_copy": lambda x: ow.index_copy(x, ids_for(x), x * 2),
    "run_length_decode": lambda x: ow.run_length_decode(x, ids_for(x) * 0 + 2, size=2 * x.size(0)),
    "matmul": lambda x: ow.matmul(x, x, transpose_x2=True),
    "group_matmul": lambda x: ow.group_matmul(x, x[:, :, None], ids_for(x)),
    "avg_pool1d": lambda x: ow.avg_pool1d(x, ksize=2, axis=0),
}
