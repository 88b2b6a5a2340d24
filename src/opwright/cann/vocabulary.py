"""CANN's dtypes and layouts: GE's numbers, and the spellings that its files use.

Everywhere else a dtype is its name here, which is NumPy's or ml_dtypes' where they have one.
"""

from typing import NamedTuple


class GeDType(NamedTuple):
    name: str
    number: int
    bits: int | None
    """None where elements have no fixed width."""
    constant: str
    """The C++ enumerator."""


# In the order of GE's numbers: name, bits, and the enumerator where it is not the name in capitals.
_ROWS = """
    float32:32:FLOAT float16:16 int8:8 int32:32 uint8:8 - int16:16 uint16:16 uint32:32 int64:64 uint64:64
    float64:64:DOUBLE bool:8 string dual_sub_int8:8 dual_sub_uint8:8 complex64:64 complex128:128 qint8:8 qint16:16
    qint32:32 quint8:8 quint16:16 resource:64 string_ref dual:40 variant:64 bfloat16:16:BF16 undefined int4:4 uint1:1
    int2:2 uint2:2 complex32:32 hifloat8:8 float8_e5m2:8 float8_e4m3fn:8 float8_e8m0fnu:8:FLOAT8_E8M0
    float6_e3m2fn:6:FLOAT6_E3M2 float6_e2m3fn:6:FLOAT6_E2M3 float4_e2m1fn:4:FLOAT4_E2M1 float4_e1m2:4
"""


def _dtype_row(number: int, name: str, bits: str = "", constant: str = "") -> GeDType:
    return GeDType(name, number, int(bits) if bits else None, f"DT_{constant or name.upper()}")


DTYPES_BY_NUMBER = {n: _dtype_row(n, *row.split(":")) for n, row in enumerate(_ROWS.split()) if row != "-"}
DTYPES = {row.name: row for row in DTYPES_BY_NUMBER.values()}

DTYPE_SPELLINGS = {
    **{name: name for name in DTYPES},
    **{row.constant.removeprefix("DT_").lower(): row.name for row in DTYPES.values()},
    "fp32": "float32",
    "fp16": "float16",
    "half": "float16",
    "float8_e4m3": "float8_e4m3fn",
}


def find_dtype(spelling: str) -> str | None:
    """The dtype that `ge::DT_FLOAT`, `ACL_FLOAT`, `fp32` and the like stand for."""
    return DTYPE_SPELLINGS.get(spelling.lower().rpartition("::")[2].removeprefix("dt_").removeprefix("acl_"))


_LAYOUT_NAMES = """
    NCHW NHWC ND NC1HWC0 FRACTAL_Z NC1C0HWPAD NHWC1C0 FSR_NCHW FRACTAL_DECONV C1HWNC0 FRACTAL_DECONV_TRANSPOSE
    FRACTAL_DECONV_SP_STRIDE_TRANS NC1HWC0_C04 FRACTAL_Z_C04 CHWN FRACTAL_DECONV_SP_STRIDE8_TRANS HWCN NC1KHKWHWC0
    BN_WEIGHT FILTER_HWCK HASHTABLE_LOOKUP_LOOKUPS HASHTABLE_LOOKUP_KEYS HASHTABLE_LOOKUP_VALUE HASHTABLE_LOOKUP_OUTPUT
    HASHTABLE_LOOKUP_HITS C1HWNCoC0 MD NDHWC FRACTAL_ZZ FRACTAL_NZ NCDHW DHWCN NDC1HWC0 FRACTAL_Z_3D CN NC DHWNC
    FRACTAL_Z_3D_TRANSPOSE FRACTAL_ZN_LSTM FRACTAL_Z_G RESERVED ALL NULL ND_RNN_BIAS FRACTAL_ZN_RNN NYUV NYUV_A NCL
    FRACTAL_NZ_C0_16 FRACTAL_NZ_C0_2 FRACTAL_NZ_C0_4 FRACTAL_NZ_C0_8
"""
LAYOUT_SPELLINGS = {name.lower(): name for name in _LAYOUT_NAMES.split()}


def find_layout(spelling: str) -> str | None:
    """The layout that `ge::FORMAT_ND`, `ACL_FORMAT_ND`, `nd` and the like stand for."""
    return LAYOUT_SPELLINGS.get(spelling.lower().rpartition("::")[2].removeprefix("acl_").removeprefix("format_"))


_SIGNED = ("int8", "int16", "int32", "int64")
_UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
_COMPLEX = ("complex32", "complex64", "complex128")
_QUANTIZED = ("qint8", "qint16", "qint32", "quint8", "quint16")
_FLOATS = ("float16", "bfloat16", "float32", "float64")
_REAL = _SIGNED + _UNSIGNED + _FLOATS

# `TensorType::` sets, as in metadef of December 2023.
PROTO_TYPE_SETS: dict[str, tuple[str, ...]] = {
    "NumberType": (*_REAL, *_COMPLEX, "qint8", "qint32", "quint8"),
    "BasicType": _REAL + _COMPLEX + _QUANTIZED,
    "IndexNumberType": ("int32", "int64"),
    "ALL": (*_REAL, *_COMPLEX, *_QUANTIZED, "bool", "string", "resource"),
    "RealNumberType": _REAL,
    "FloatingDataType": ("float16", "float32", "float64"),
    "UnaryDataType": _FLOATS + _COMPLEX,
    "IntegerDataType": _SIGNED + _UNSIGNED,
    "OrdinaryType": (*_REAL, *_COMPLEX, "bool"),
    "QuantifiedType": _QUANTIZED,
    "ComplexDataType": _COMPLEX,
    "SignedDataType": _SIGNED,
    "UnsignedDataType": _UNSIGNED,
    "FLOAT": ("float16", "float32", "bfloat16"),
}

# msopgen's sets, some with the same names and other members.
_MSOPGEN_REAL = (*_SIGNED, *_UNSIGNED, "float16", "float32", "float64")
MSOPGEN_TYPE_SETS: dict[str, tuple[str, ...]] = {
    "numbertype": (*_MSOPGEN_REAL, *_COMPLEX, "qint8", "qint32", "quint8", "int2"),
    "realnumbertype": _MSOPGEN_REAL,
    "quantizedtype": _QUANTIZED,
    "all": (*PROTO_TYPE_SETS["ALL"], "variant", "int2"),
    "BasicType": (*_MSOPGEN_REAL, *_COMPLEX, *_QUANTIZED, "int2"),
    "IndexNumberType": PROTO_TYPE_SETS["IndexNumberType"],
}

_SCALAR_TYPES = ("int", "float", "bool", "string", "type", "tensor", "bytes", "named_attrs", "ascend_string")
ATTRIBUTE_TYPES = (*_SCALAR_TYPES, *(f"list_{name}" for name in _SCALAR_TYPES), "list_list_int", "list_list_float")
ATTRIBUTE_TYPE_SPELLINGS = {name.replace("_", ""): name for name in ATTRIBUTE_TYPES} | {
    "str": "string",
    "liststr": "list_string",
    "datatype": "type",
}


def find_attribute_type(spelling: str) -> str | None:
    """The attribute type that `ListInt`, `listInt` or `list_int` stands for."""
    return ATTRIBUTE_TYPE_SPELLINGS.get(spelling.lower().replace("_", ""))


def camel_case(snake_name: str) -> str:
    return "".join(word.capitalize() for word in snake_name.split("_"))


def spell_dtype(dtype: str, file_format: str) -> str:
    """A dtype as a file of this format writes it. An unknown one stays as it was read."""
    if dtype not in DTYPES:
        return dtype
    constant = DTYPES[dtype].constant
    if file_format in ("proto", "opdef"):
        return constant if file_format == "proto" else f"ge::{constant}"
    keeps_name = dtype == "bfloat16" or (dtype, file_format) == ("float32", "binary")
    return dtype if keeps_name else constant.removeprefix("DT_").lower()
