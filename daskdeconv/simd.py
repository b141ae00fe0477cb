"""A vector of eight float64 for numba kernels, with arithmetic operators.

Our loops are short: a spot's few hundred genes, or a quadrature's twenty nodes. There, the set-up and
remainder code of an automatically vectorised loop cost more than the work, so kernels pad their arrays to
whole vectors and say what they mean.
LLVM lowers the type to whatever the processor has: AVX-512, AVX2 or NEON.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from daskdeconv.jit import inline, twice_atanh

LANES = 8

# numba supplies an intrinsic's first argument itself, which type checkers cannot know.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic
_LLVM_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_LLVM_INTEGERS = ir.VectorType(ir.IntType(64), LANES)
_FLAGS = ("reassoc", "contract", "nsz")


def padded(length: int) -> int:
    return -(-length // LANES) * LANES


def aligned_zeros(shape: tuple[int, int], dtype: type = np.float64) -> np.ndarray:
    """Zeros that begin on a cache line. A vector that straddles two lines takes twice as long to load."""
    size = shape[0] * shape[1] * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


class Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float64x{LANES}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Vector) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR)


_VECTOR = Vector()


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """A vector pointer to ``array[index]``, given as the first two arguments."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    if hasattr(index_type, "types"):
        index = list(zip(cgutils.unpack_tuple(builder, arguments[1]), index_type, strict=True))
    else:
        index = [(arguments[1], index_type)]
    offsets = [context.cast(builder, *part, types.intp) for part in index]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, offsets)
    return builder.bitcast(
        pointer, ir.VectorType(context.get_data_type(array_type.dtype), LANES).as_pointer()
    )


def _as_vector(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type == _VECTOR:
        return value
    scalar = context.cast(builder, value, numba_type, types.float64)
    first = builder.insert_element(_LLVM_VECTOR(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)([0] * LANES))


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The eight values from ``array[index]`` on; float32 is widened. Bounds are not checked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = builder.load(_address(context, builder, signature, arguments), align=4)
        return values if array.dtype == types.float64 else builder.fpext(values, _LLVM_VECTOR)

    return _VECTOR(array, index), generate


@intrinsic
def store(_: Any, array: Any, index: Any, values: Any) -> Any:
    """Write a vector to a float64 array, from ``array[index]`` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)

    return types.void(array, index, values), generate


@intrinsic
def repeat(_: Any, value: Any) -> Any:
    """A vector with the same value in every lane."""
    return _VECTOR(value), lambda context, builder, _, arguments: _as_vector(
        context, builder, arguments[0], value
    )


@intrinsic
def total(_: Any, values: Any) -> Any:
    """The sum of a vector's lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(builder, "vector.reduce.fadd", ir.DoubleType(), ir.DoubleType()(-0.0), arguments[0])

    return types.float64(values), generate


def _lanewise(build: Callable[..., Any]) -> Callable[..., Any]:
    """An intrinsic of two vectors from ``build(builder, left, right)``. A number fills every lane."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            sides = zip(arguments, signature.args, strict=True)
            return build(builder, *(_as_vector(context, builder, *side) for side in sides))

        return _VECTOR(left, right), generate

    return apply


def _define(instruction: str, *operators: Any) -> None:
    apply = _lanewise(lambda builder, left, right: getattr(builder, instruction)(left, right, flags=_FLAGS))

    def choose(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if _VECTOR in (left, right) else None

    for python_operator in operators:
        overload(python_operator, jit_options={"forceinline": True})(choose)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul, operator.imul)
_define("fdiv", operator.truediv)

minimum = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
maximum = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
below = _lanewise(lambda builder, a, b: builder.uitofp(builder.fcmp_ordered("<", a, b), _LLVM_VECTOR))
"""1 in the lanes where the first is below the second, and 0 in the others."""


def _unary(build: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    @intrinsic
    def apply(_: Any, values: Any) -> Any:
        return _VECTOR(values), lambda context, builder, _, arguments: build(builder, arguments[0])

    return apply


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    function_type = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}.v{LANES}f64")
    return builder.call(function, arguments, fastmath=_FLAGS)


def _integers(value: int) -> Any:
    return _LLVM_INTEGERS([value] * LANES)


def _power_of_two(builder: Any, exponent: Any) -> Any:
    whole = builder.sext(builder.fptosi(exponent, ir.VectorType(ir.IntType(32), LANES)), _LLVM_INTEGERS)
    return builder.bitcast(builder.shl(builder.add(whole, _integers(1023)), _integers(52)), _LLVM_VECTOR)


def _nearest_exponent(builder: Any, values: Any) -> Any:
    """The whole number nearest to the base-2 logarithm."""
    above_root_half = builder.sub(builder.bitcast(values, _LLVM_INTEGERS), _integers(0x3FE6A09E667F3BCD))
    exponent = builder.trunc(
        builder.ashr(above_root_half, _integers(52)), ir.VectorType(ir.IntType(32), LANES)
    )
    return builder.sitofp(exponent, _LLVM_VECTOR)


sqrt = _unary(lambda builder, values: _call(builder, "sqrt", _LLVM_VECTOR, values))
_rint = _unary(lambda builder, values: _call(builder, "rint", _LLVM_VECTOR, values))
_exp2, _log2 = _unary(_power_of_two), _unary(_nearest_exponent)


@intrinsic
def largest(_: Any, values: Any) -> Any:
    """The largest of a vector's lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(builder, "vector.reduce.fmax", ir.DoubleType(), arguments[0])

    return types.float64(values), generate


@inline
def exp(x: Any) -> Any:
    """To a relative 1e-12. The argument is clipped to the range -700 to 700."""
    x = minimum(maximum(x, -700.0), 700.0)
    exponent = _rint(x * 1.4426950408889634)
    r = x - exponent * 0.6931471805599453
    tail = 1 / 720 + r * (1 / 5040 + r * (1 / 40320 + r * (1 / 362880 + r * (1 / 3628800))))
    return _exp2(exponent) * (
        1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * tail)))))
    )


@inline
def log(x: Any) -> Any:
    """To 1e-12, for arguments from 1e-300 to 1e300."""
    exponent = _log2(x)
    power = _exp2(exponent)
    return exponent * 0.6931471805599453 + twice_atanh((x - power) / (x + power))
