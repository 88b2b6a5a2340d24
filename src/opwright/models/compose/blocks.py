"""Trading an image's rows and columns for channels."""

from opwright.core.errors import ShapeError
from opwright.graph.building.value import Value
from opwright.models.compose.shapes import dims, length, permuted, product, reshaped

# A layout's axes, in letters: y and x run within a block, and the letters of a word make one axis.
_FINE = {"NCHW": "n c hy wx", "NHWC": "n hy wx c"}
_COARSE = {"NCHW": "n {} h w", "NHWC": "n h w {}"}
_CHANNELS = {"DCR": "yxc", "CRD": "cyx"}


def depth_to_space(x: Value, block: int, layout: str = "NCHW", mode: str = "DCR") -> Value:
    return _rearranged(x, _COARSE[layout].format(_CHANNELS[mode]), _FINE[layout], block)


def space_to_depth(x: Value, block: int, layout: str = "NCHW", mode: str = "DCR") -> Value:
    return _rearranged(x, _FINE[layout], _COARSE[layout].format(_CHANNELS[mode]), block)


def _rearranged(x: Value, source: str, target: str, block: int) -> Value:
    x.spec.with_rank(4)
    sizes = {"n": dims(x)[0], "y": block, "x": block}
    for axis, word in enumerate(source.split()[1:], 1):
        within = block ** (len(word) - 1)
        if block < 1 or length(x, axis) % within:
            raise ShapeError("the input", f"has shape {x.shape}", f"sizes that blocks of {block} divide")
        sizes[word.strip("yx")] = length(x, axis) // within
    letters = source.replace(" ", "")
    y = permuted(reshaped(x, [sizes[each] for each in letters]), map(letters.index, target.replace(" ", "")))
    return reshaped(y, [product([sizes[each] for each in word]) for word in target.split()])
