"""A fold's states in a kernel: a tuple with a tensor for each field. In memory the fields lie a pitch apart."""

import triton
import triton.language as tl


@triton.jit
def chosen_fields(condition: tl.tensor, chosen: tl.tuple, otherwise: tl.tuple) -> tl.tuple:
    fields: tl.tuple = ()
    for field in tl.static_range(len(chosen)):
        fields += (tl.where(condition, chosen[field], otherwise[field]),)
    return fields


@triton.jit
def converted_fields(fields: tl.tuple, like: tl.tuple) -> tl.tuple:
    converted: tl.tuple = ()
    for field in tl.static_range(len(fields)):
        converted += (fields[field].to(like[field].dtype),)
    return converted


@triton.jit
def repeated_fields(fields: tl.tuple, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tuple:
    tiles: tl.tuple = ()
    for field in tl.static_range(len(fields)):
        tiles += (tl.broadcast_to(fields[field], (ROWS, COLUMNS)),)
    return tiles


@triton.jit
def store_fields(places: tl.tensor, pitch: tl.tensor, fields: tl.tuple, mask: tl.tensor) -> None:
    for field in tl.static_range(len(fields)):
        tl.store(places + field * pitch, fields[field].to(places.dtype.element_ty, bitcast=True), mask)


@triton.jit
def loaded_fields(places: tl.tensor, pitch: tl.tensor, like: tl.tuple, mask: tl.tensor) -> tl.tuple:
    fields: tl.tuple = ()
    for field in tl.static_range(len(like)):
        fields += (tl.load(places + field * pitch, mask).to(like[field].dtype, bitcast=True),)
    return fields
