"""A vector of eight floats for numba kernels, with arithmetic in which only a float64 widens a float32.

A spot has a few hundred genes. On loops that short, the set-up and remainder code of an automatically
vectorised loop cost more than the work, so the kernels pad their arrays to whole vectors and say what they
mean. LLVM lowers the type to whatever the processor has: AVX-512, AVX2 or NEON.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

if TYPE_CHECKING:
    from numba.core.base import BaseContext
    from numba.core.typing import Signature

LANES = 8

# numba supplies an intrinsic's first argument itself, which type checkers cannot know.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic
_FLAGS = ("contract", "nsz")


def padded(length: int) -> int:
    return -(-length // LANES) * LANES


def aligned_zeros(shape: tuple[int, int], dtype: type = np.float64) -> np.ndarray:
    """Zeros that begin on a cache line. A vector that straddles two lines takes twice as long to load."""
    size = shape[0] * shape[1] * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


class Vector(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(name=f"{dtype}x{LANES}")


def _llvm_vector(dtype: types.Type) -> ir.VectorType:
    return ir.VectorType(ir.FloatType() if dtype == types.float32 else ir.DoubleType(), LANES)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: object, numba_type: Vector) -> None:
        super().__init__(manager, numba_type, _llvm_vector(numba_type.dtype))


def _lanes(order: Iterable[int]) -> ir.Value:
    return ir.VectorType(ir.IntType(32), LANES)(list(order))


def _address(
    context: "BaseContext", builder: ir.IRBuilder, signature: "Signature", arguments: Sequence[ir.Value]
) -> ir.Value:
    """A vector pointer to ``array[index]``, given as the first two arguments."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    if hasattr(index_type, "types"):
        index = list(zip(cgutils.unpack_tuple(builder, arguments[1]), index_type, strict=True))
    else:
        index = [(arguments[1], index_type)]
    offsets = [context.cast(builder, *part, types.intp) for part in index]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, offsets)
    return builder.bitcast(pointer, _llvm_vector(array_type.dtype).as_pointer())


def _as_vector(
    context: "BaseContext", builder: ir.IRBuilder, value: ir.Value, numba_type: types.Type, dtype: types.Type
) -> ir.Value:
    """A number or a vector, as a vector of `dtype`."""
    vector = _llvm_vector(dtype)
    if isinstance(numba_type, Vector):
        convert = builder.fpext if dtype == types.float64 else builder.fptrunc
        return value if numba_type.dtype == dtype else convert(value, vector)
    scalar = context.cast(builder, value, numba_type, dtype)
    first = builder.insert_element(vector(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _lanes([0] * LANES))


@intrinsic
def load(_: object, array: types.Array, index: types.Type) -> tuple:
    """The eight values from ``array[index]`` on. Bounds are not checked."""

    def generate(
        context: "BaseContext", builder: ir.IRBuilder, signature: "Signature", arguments: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return Vector(array.dtype)(array, index), generate


@intrinsic
def store(_: object, array: types.Array, index: types.Type, values: types.Type) -> tuple:
    """Write a vector, or one number eight times, from ``array[index]`` on."""

    def generate(
        context: "BaseContext", builder: ir.IRBuilder, signature: "Signature", arguments: Sequence[ir.Value]
    ) -> None:
        vector = _as_vector(context, builder, arguments[2], values, array.dtype)
        builder.store(vector, _address(context, builder, signature, arguments), align=4)

    return types.void(array, index, values), generate


@intrinsic
def zero_like(_: object, array: types.Array) -> tuple:
    """A vector of zeros, in an array's precision."""
    return Vector(array.dtype)(array), lambda *_: _llvm_vector(array.dtype)(None)


@intrinsic
def total(_: object, values: Any) -> tuple:
    """The sum of a vector's lanes."""

    def generate(
        context: "BaseContext", builder: ir.IRBuilder, signature: "Signature", arguments: Sequence[ir.Value]
    ) -> ir.Value:
        vector, name = arguments[0].type, f"llvm.vector.reduce.fadd.v{LANES}f{values.dtype.bitwidth}"
        reduce = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector.element, [vector.element, vector]), name
        )
        return builder.call(reduce, [vector.element(-0.0), arguments[0]], fastmath=("reassoc", "nsz"))

    return values.dtype(values), generate


def _exchange(builder: ir.IRBuilder, low: ir.Value, high: ir.Value, bit: int) -> tuple[ir.Value, ir.Value]:
    """The lanes of two vectors whose numbers lack a bit, and those that have it."""
    order = [lane - bit + LANES if lane & bit else lane for lane in range(LANES)]
    return tuple(
        builder.shuffle_vector(low, high, _lanes(lane + shift for lane in order)) for shift in (0, bit)
    )


@intrinsic
def transpose(_: object, rows: types.Type) -> tuple:
    """The columns of a tuple of eight vectors."""

    def generate(
        context: "BaseContext", builder: ir.IRBuilder, signature: "Signature", arguments: Sequence[ir.Value]
    ) -> ir.Value:
        vectors = cgutils.unpack_tuple(builder, arguments[0])
        for bit in (1, 2, 4):
            for row in (row for row in range(LANES) if not row & bit):
                vectors[row], vectors[row | bit] = _exchange(builder, vectors[row], vectors[row | bit], bit)
        return context.make_tuple(builder, rows, vectors)

    return rows(rows), generate


@intrinsic
def totals(_: object, rows: Any) -> tuple:
    """The `total` of each of eight vectors, as one vector."""

    def generate(
        context: "BaseContext", builder: ir.IRBuilder, signature: "Signature", arguments: Sequence[ir.Value]
    ) -> ir.Value:
        vectors = cgutils.unpack_tuple(builder, arguments[0])
        for bit in (1, 2, 4):
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [builder.fadd(*_exchange(builder, *pair, bit)) for pair in pairs]
        return vectors[0]

    return rows.dtype(rows), generate


def _define(
    instruction: Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value], *functions: Callable
) -> None:
    """Give vectors a function of two arguments. A number on either side fills every lane."""

    @intrinsic
    def apply(_: object, left: types.Type, right: types.Type) -> tuple:
        dtype = types.float64 if {left, right} & {types.float64, Vector(types.float64)} else types.float32

        def generate(
            context: "BaseContext",
            builder: ir.IRBuilder,
            signature: "Signature",
            arguments: Sequence[ir.Value],
        ) -> ir.Value:
            sides = zip(arguments, signature.args, strict=True)
            return instruction(builder, *(_as_vector(context, builder, *side, dtype) for side in sides))

        return Vector(dtype)(left, right), generate

    def choose(left: types.Type, right: types.Type) -> Any:
        def implementation(left: types.Type, right: types.Type) -> Any:
            return apply(left, right)

        return implementation if isinstance(left, Vector) or isinstance(right, Vector) else None

    for function in functions:
        overload(function, jit_options={"forceinline": True})(choose)


_define(lambda builder, a, b: builder.fadd(a, b, flags=_FLAGS), operator.add, operator.iadd)
_define(lambda builder, a, b: builder.fsub(a, b, flags=_FLAGS), operator.sub, operator.isub)
_define(lambda builder, a, b: builder.fmul(a, b, flags=_FLAGS), operator.mul, operator.imul)
_define(lambda builder, a, b: builder.fdiv(a, b, flags=_FLAGS), operator.truediv)
_define(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b), min)
_define(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b), max)
