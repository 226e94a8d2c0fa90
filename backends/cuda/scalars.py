"""Elementwise operations in CUDA C, with NumPy's results where C leaves them undefined.

Operands are names or parenthesised. In a template, T is their type and U is the unsigned type
that their arithmetic wraps in. The C type of a dtype has the dtype's name.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fnad.core.types import DType, is_float, real_dtype

_FLOAT32 = np.dtype(np.float32)


def _infix(template: str, **symbols: str) -> dict[str, str]:
    return {name: template.replace("@", symbol) for name, symbol in symbols.items()}


def _calls(arguments: str, *same: str, **renamed: str) -> dict[str, str]:
    names = dict(zip(same, same)) | renamed
    return {ours: f"{theirs}({arguments})" for ours, theirs in names.items()}


_COMPARISONS = _infix(
    "{0} @ {1}",
    equal="==",
    not_equal="!=",
    less="<",
    less_equal="<=",
    greater=">",
    greater_equal=">=",
)
_EXACT = {
    **_COMPARISONS,
    **_infix("{T}({0} @ {1})", bitwise_and="&", bitwise_or="|", bitwise_xor="^"),
    **dict.fromkeys(["floor", "ceil", "trunc", "absolute"], "{0}"),
    **dict.fromkeys(["isnan", "isinf"], "false"),
    **_infix("{0} @ {1} ? {0} : {1}", maximum=">", minimum="<"),
    "isfinite": "true",
}
_INTEGER = {
    **_EXACT,
    **_infix("{T}({U}({0}) @ {U}({1}))", add="+", subtract="-", multiply="*"),
    "negative": "{T}(0 - {U}({0}))",
    "square": "{T}({U}({0}) * {U}({0}))",
    "conjugate": "{0}",
    "invert": "{T}(~{0})",
    "left_shift": "{U}({1}) < {bits} ? {T}({U}({0}) << {1}) : {T}(0)",
}
_ONE_OPERAND = """
    sqrt cbrt floor ceil trunc rint exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh
    erf erfc
"""

# By the kind of the operands' dtype.
_OPERATIONS: dict[str, dict[str, str]] = {
    "f": {
        **_COMPARISONS,
        **_infix("{0} @ {1}", add="+", subtract="-", multiply="*", divide="/"),
        **_infix("{0} != {0} || {0} @ {1} ? {0} : {1}", maximum=">", minimum="<"),
        **_calls("{0}", *_ONE_OPERAND.split(), absolute="fabs", expit="fnad::expit"),
        **_calls("{0}", arcsin="asin", arccos="acos", arctan="atan"),
        **_calls("{0}", arcsinh="asinh", arccosh="acosh", arctanh="atanh"),
        **_calls("{0}, {1}", "copysign", "fmod", "hypot", "nextafter"),
        **_calls("{0}, {1}", power="pow", arctan2="atan2"),
        **_calls("{0}, {1}", logaddexp="fnad::logaddexp", logaddexp2="fnad::logaddexp2"),
        "floor_divide": "fnad::floored_quotient({0}, {1})",
        "remainder": "fnad::floored_remainder({0}, {1})",
        "sech_squared": "fnad::sech_squared({0})",
        "negative": "-{0}",
        "square": "{0} * {0}",
        "reciprocal": "1 / {0}",
        "conjugate": "{0}",
        "sign": "{0} > 0 ? {T}(1) : {0} < 0 ? {T}(-1) : fabs({0})",
        "signbit": "fnad::bit_cast<int{bits}>({0}) < 0",
        "isnan": "{0} != {0}",
        "isinf": "{0} == {0} && {0} - {0} != 0",
        "isfinite": "{0} - {0} == 0",
        "gammaln": "{0} - {0} == 0 ? lgamma({0}) : {0}",
    },
    "i": {
        **_INTEGER,
        "absolute": "{0} < 0 ? {T}(0 - {U}({0})) : {0}",
        "sign": "{T}(({0} > 0) - ({0} < 0))",
        "floor_divide": "fnad::signed_quotient({0}, {1})",
        "remainder": "fnad::signed_remainder({0}, {1})",
        "fmod": "{1} == 0 || {1} == -1 ? {T}(0) : {T}({0} % {1})",
        "right_shift": "{T}({0} >> ({U}({1}) < {bits} ? {1} : {bits} - 1))",
    },
    "u": {
        **_INTEGER,
        **_infix("{1} ? {T}({0} @ {1}) : {T}(0)", floor_divide="/", remainder="%", fmod="%"),
        "sign": "{T}({0} != 0)",
        "right_shift": "{1} < {bits} ? {T}({0} >> {1}) : {T}(0)",
    },
    "b": {**_EXACT, **_infix("{0} @ {1}", add="||", multiply="&&"), "invert": "!{0}"},
}


def has_operation(name: str, dtypes: Sequence[DType]) -> bool:
    """Whether a kernel can do this. What it cannot is left to CuPy."""
    if not all(dtype.kind in "biu" or dtype.char in "fdFD" for dtype in dtypes):
        return False
    if name in ("convert", "imag", "complex"):
        return True
    return len(set(dtypes)) == 1 and name in _OPERATIONS.get(dtypes[0].kind, ())


def _is_short_float(dtype: DType) -> bool:
    return dtype.itemsize == 2 and is_float(dtype)


def unsigned(dtype: DType) -> str:
    """The unsigned type that holds `dtype`, and that C does not promote."""
    return "uint64" if dtype.itemsize == 8 else "uint32"


def literal(value: np.generic) -> str:
    """The constant, bit for bit."""
    dtype, bits = value.dtype, int.from_bytes(value.tobytes(), "little")
    if isinstance(value, np.complexfloating):
        return f"({dtype.name}{{{literal(value.real)}, {literal(value.imag)}}})"
    if dtype.kind == "b":
        return "true" if value else "false"
    if isinstance(value, np.float32 | np.float64):
        if value == 0 or np.finfo(dtype.char).tiny <= abs(value.item()) < np.inf:
            return f"({value.item()!r}{'f' * (dtype.char == 'f')})"
        return f"fnad::bit_cast<{dtype.name}>({unsigned(dtype)}({bits:#x}ull))"
    is_small = dtype.kind in "iu" and abs(value.item()) < 2**31
    return f"({dtype.name}({value.item() if is_small else f'{bits:#x}ull'}))"


def apply(name: str, source: DType, target: DType, *operands: str) -> str:
    """The operation `name`, whose last operand is of dtype `source`, and its result of `target`."""
    if name == "where":
        return "{} ? {} : {}".format(*operands)
    if name == "convert":
        return _convert(operands[0], source, target)
    if name == "bitcast":
        is_bool = target.kind == "b"
        return f"{operands[0]} != 0" if is_bool else f"fnad::bit_cast<{target.name}>({operands[0]})"
    if name == "imag":
        return f"{operands[0]}.imag"
    if name == "complex":
        return f"{target.name}{{{', '.join(operands)}}}"
    template = _OPERATIONS[source.kind][name]
    return template.format(*operands, T=source.name, U=unsigned(source), bits=8 * source.itemsize)


def joiner(combine: str, dtype: DType) -> str:
    """A C++ function of two values that combines them."""
    body = apply(combine, dtype, dtype, "a", "b")
    return f"[]({dtype.name} a, {dtype.name} b) -> {dtype.name} {{ return {body}; }}"


def atomic_update(combine: str, dtype: DType, place: str, value: str) -> str:
    """Combine `value` into `place`, which has 4 or 8 bytes, while other threads do the same."""
    word = unsigned(dtype)
    if combine == "add":
        type_ = dtype.name if dtype.kind == "f" else word
        return f"atomicAdd(({type_}*)&{place}, {type_}({value}))"
    if combine in ("maximum", "minimum") and dtype.kind != "f":
        return f"atomic{combine[:3].title()}(&{place}, {value})"
    return f"fnad::atomically<{word}>(&{place}, {value}, {joiner(combine, dtype)})"


def _convert(x: str, source: DType, target: DType) -> str:
    """NumPy's `astype`."""
    if source == target:
        return x
    if source.kind == "c" and target.kind == "b":
        return f"{x}.real != 0 || {x}.imag != 0"
    if target.kind == "c":
        parts = [f"{x}.real", f"{x}.imag"] if source.kind == "c" else [x]
        parts = [_convert(part, real_dtype(source), real_dtype(target)) for part in parts]
        return f"{target.name}{{{', '.join([*parts, '0'][:2])}}}"
    if source.kind == "c":
        return _convert(f"{x}.real", real_dtype(source), target)
    if _is_short_float(source):
        return _convert(f"fnad::from_{source.name}({x})", _FLOAT32, target)
    if _is_short_float(target):
        through = source if source.kind == target.kind == "f" else _FLOAT32
        return f"fnad::to_{target.name}({_convert(x, source, through)})"
    if source.kind == "f" and target.kind in "iu":
        # Through a signed integer, so that a negative number wraps as it does in NumPy.
        whole = f"{target.name}(int{32 if np.can_cast(target, np.int32) else 64}({x}))"
        return f"{x} < 0 ? {whole} : uint64({x})" if target == np.uint64 else whole
    return f"{target.name}({x})"
