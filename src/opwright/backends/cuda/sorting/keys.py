"""Elements as the keys that `KeyMap` describes. These take real tensors, and so run within `replayed` functions."""

import torch

from opwright.backends.cuda.runtime.tensors import Tensor
from opwright.loops.sorting import KeyMap


def _mirrored(bits: Tensor, key_map: KeyMap) -> Tensor:
    return torch.where(bits < 0, bits ^ key_map.mirror, bits) if key_map.mirror else bits


def to_keys(bits: Tensor, key_map: KeyMap, *, ties: bool) -> Tensor:
    """From `as_bits`. With `ties`, both zeros get one key, and so do all missing values."""
    top, keys = torch.iinfo(bits.dtype).max, _mirrored(bits, key_map)
    if ties and key_map.mirror:
        keys = keys.masked_fill(keys == -1, 0)
    keys = keys - key_map.offset if key_map.offset else keys
    if ties and key_map.greatest < top:
        keys = keys.clamp(max=key_map.greatest + 1)
    return ~keys if key_map.flip else keys


def from_keys(keys: Tensor, key_map: KeyMap) -> Tensor:
    keys = ~keys if key_map.flip else keys
    return _mirrored(keys + key_map.offset if key_map.offset else keys, key_map)
