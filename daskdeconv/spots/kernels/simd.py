"""A vector of eight float64 for numba kernels, with arithmetic operators.

A spot has a few hundred genes. On loops that short, the set-up and remainder code of an automatically
vectorised loop cost more than the work, so the kernels pad their arrays to whole vectors and say what they
mean. LLVM lowers the type to whatever the processor has: AVX-512, AVX2 or NEON.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

LANES = 8

# numba supplies an intrinsic's first argument itself, which type checkers cannot know.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic
_LLVM_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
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
        double, name = ir.DoubleType(), f"llvm.vector.reduce.fadd.v{LANES}f64"
        reduce = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(double, [double, _LLVM_VECTOR]), name
        )
        return builder.call(reduce, [double(-0.0), arguments[0]], fastmath=_FLAGS)

    return types.float64(values), generate


def _define(instruction: str, *operators: Any) -> None:
    """Give vectors an arithmetic operator. A number on either side fills every lane."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            sides = zip(arguments, signature.args, strict=True)
            return getattr(builder, instruction)(
                *(_as_vector(context, builder, *side) for side in sides), flags=_FLAGS
            )

        return _VECTOR(left, right), generate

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
