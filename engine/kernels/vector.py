"""A vector type for Numba, so that kernels read as plain Python and run in SIMD lanes.

Vectors take `+ - * / >> << & |` and `>=`, with each other or with a scalar, which is converted to the vector's type.
Integers wrap. Lane counts are constants. Arrays are contiguous, and indexed flat whatever their shape.
"""

import operator
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from sidelong.kernels import isa
from sidelong.kernels.jit import Array

LANES = isa.TARGET.lanes  # bytes in a register
BUFFER_PADDING = 256  # bytes that a flat buffer needs after its last item, because kernels work in whole vectors


def copy_aligned(array: Array) -> Array:
    """Return a copy aligned to a cache line, as a load that spans two lines costs double."""
    buffer = np.empty(array.nbytes + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    copy = buffer[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class Vector(types.Type):
    """The Numba type of `count` lanes of `dtype`."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"{dtype}x{count}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.count))


_define_intrinsic = intrinsic(prefer_literal=True)  # its function maps argument types to a signature and an IR emitter


def _get_address(context: Any, builder: Any, value_type: Any, array: Any, index: Any, count: int) -> Any:
    data = context.make_array(value_type)(context, builder, array).data
    return builder.gep(data, [index]), context.get_value_type(Vector(value_type.dtype, count))


def _emit_load(context: Any, builder: Any, value_type: Any, array: Any, index: Any, count: int) -> Any:
    address, vector = _get_address(context, builder, value_type, array, index, count)
    return builder.load(builder.bitcast(address, vector.as_pointer()), align=1)


def _broadcast_scalar(context: Any, builder: Any, value: Any, value_type: Any, vector: Vector) -> Any:
    if isinstance(value_type, Vector):
        return value
    first = ir.Constant(context.get_value_type(vector), None)
    first = builder.insert_element(first, context.cast(builder, value, value_type, vector.dtype), isa.I32(0))
    return isa.select_lanes(builder, [0] * vector.count, first)


@_define_intrinsic
def load(_: Any, array: Any, index: Any, count: Any) -> Any:
    """Load `count` items of `array`, starting at `index`."""

    def emit_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _emit_load(context, builder, array, args[0], args[1], count.literal_value)

    return Vector(array.dtype, count.literal_value)(array, types.intp, count), emit_ir


@_define_intrinsic
def gather(_: Any, array: Any, base: Any, offsets: Any, index: Any, runs: Any, length: Any) -> Any:
    """Load and concatenate `runs` runs of `length` items. Run n starts at `base + offsets[index + n]`."""

    def emit_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
        parts = []
        for run in range(runs.literal_value):
            address, _ = _get_address(context, builder, offsets, args[2], builder.add(args[3], args[3].type(run)), 1)
            start = builder.add(args[1], context.cast(builder, builder.load(address), offsets.dtype, types.intp))
            parts.append(_emit_load(context, builder, array, args[0], start, length.literal_value))
        return isa.concatenate_vectors(builder, parts)

    result = Vector(array.dtype, runs.literal_value * length.literal_value)
    return result(array, types.intp, offsets, types.intp, runs, length), emit_ir


@_define_intrinsic
def load_repeated(_: Any, array: Any, index: Any, runs: Any, length: Any) -> Any:
    """Load `runs` runs of `length` bytes, starting at `index`, each repeated to fill a register."""

    def emit_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
        count = length.literal_value
        starts = (builder.add(args[1], args[1].type(run * count)) for run in range(runs.literal_value))
        parts = (_emit_load(context, builder, array, args[0], start, count) for start in starts)
        lanes = [lane % count for lane in range(LANES)]
        return isa.concatenate_vectors(builder, [isa.select_lanes(builder, lanes, part) for part in parts])

    return Vector(array.dtype, runs.literal_value * LANES)(array, types.intp, runs, length), emit_ir


@_define_intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector to `array`, starting at `index`, converting it to the array's type."""

    def emit_ir(context: Any, builder: Any, _: Any, args: Any) -> None:
        address, value_type = _get_address(context, builder, array, args[0], args[1], vector.count)
        value = _convert_vector(context, builder, args[2], vector, Vector(array.dtype, vector.count))
        builder.store(value, builder.bitcast(address, value_type.as_pointer()), align=1)

    return types.void(array, types.intp, vector), emit_ir


@_define_intrinsic
def load_scalar(_: Any, array: Any, index: Any) -> Any:
    """Return `array[index]`, without the test for a negative index."""

    def emit_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(_get_address(context, builder, array, args[0], args[1], 1)[0])

    return array.dtype(array, types.intp), emit_ir


@_define_intrinsic
def full(_: Any, count: Any, value: Any) -> Any:
    """Return a vector with `value` in each of `count` lanes."""
    result = Vector(types.unliteral(value), count.literal_value)
    return result(count, value), lambda ctx, builder, _, args: _broadcast_scalar(ctx, builder, args[1], value, result)


@_define_intrinsic
def repeat(_: Any, vector: Any, count: Any) -> Any:
    """Repeat a short vector to fill `count` lanes."""
    lanes = [lane % vector.count for lane in range(count.literal_value)]
    result = Vector(vector.dtype, len(lanes))
    return result(vector, count), lambda _, builder, __, args: isa.select_lanes(builder, lanes, args[0])


def _convert_vector(context: Any, builder: Any, value: Any, old: Vector, new: Vector) -> Any:
    value_type = context.get_value_type(new)
    if value.type == value_type:
        return value
    if new.dtype == types.float32:
        return (builder.sitofp if old.dtype.signed else builder.uitofp)(value, value_type)
    if old.dtype == types.float32:
        return builder.fptosi(value, value_type)
    if new.dtype.bitwidth < old.dtype.bitwidth:
        return builder.trunc(value, value_type)
    return (builder.sext if old.dtype.signed else builder.zext)(value, value_type)


@_define_intrinsic
def cast(_: Any, vector: Any, dtype: Any) -> Any:
    """Convert each lane to `dtype`. Floats are truncated towards zero."""
    result = Vector(dtype.dtype, vector.count)
    return result(vector, dtype), lambda ctx, builder, _, args: _convert_vector(ctx, builder, args[0], vector, result)


@_define_intrinsic
def reinterpret(_: Any, vector: Any, dtype: Any) -> Any:
    """Reinterpret the bits as lanes of `dtype`."""
    result = Vector(dtype.dtype, vector.count * vector.dtype.bitwidth // dtype.dtype.bitwidth)
    return result(vector, dtype), lambda ctx, builder, _, args: builder.bitcast(args[0], ctx.get_value_type(result))


@_define_intrinsic
def where(_: Any, mask: Any, vector: Any, other: Any) -> Any:
    """Select `vector` in the lanes where `mask` is set, and `other`, a vector or a scalar, in the rest."""

    def emit_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.select(args[0], args[1], _broadcast_scalar(context, builder, args[2], other, vector))

    return vector(mask, vector, other), emit_ir


@_define_intrinsic
def pack_mask(_: Any, mask: Any) -> Any:
    """Pack a comparison's lanes into the bits of an integer, the first lane lowest."""

    def emit_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.count)), ir.IntType(64))

    return types.int64(mask), emit_ir


@_define_intrinsic
def reduce_sum(_: Any, vector: Any) -> Any:
    """Sum an integer vector's lanes, in their own type."""
    name = f"vector.reduce.add.v{vector.count}i{vector.dtype.bitwidth}"
    signature = vector.dtype(vector)
    return signature, lambda _, builder, __, args: isa.call_intrinsic(builder, name, args[0].type.element, args[0])


@_define_intrinsic
def sum_segments(_: Any, vector: Any, count: Any) -> Any:
    """Sum an integer vector's segments of `count` lanes each."""

    def emit_ir(_: Any, builder: Any, __: Any, args: Any) -> Any:
        lanes = count.literal_value
        parts = (isa.select_lanes(builder, range(i, i + lanes), args[0]) for i in range(0, vector.count, lanes))
        return reduce(builder.add, parts)

    return Vector(vector.dtype, count.literal_value)(vector, count), emit_ir


@_define_intrinsic
def shuffle_bytes(_: Any, tables: Any, indexes: Any) -> Any:
    """Look up each byte of `indexes` in its own 16-byte segment of `tables`."""
    return tables(tables, indexes), lambda _, builder, __, args: isa.shuffle_bytes(builder, isa.TARGET, *args)


@_define_intrinsic
def multiply_pairs(_: Any, unsigned: Any, signed: Any) -> Any:
    """Multiply `unsigned` by `signed` bytes, and add adjacent pairs of products into int16 lanes."""
    result = Vector(types.int16, unsigned.count // 2)
    return result(unsigned, signed), lambda _, builder, __, args: isa.multiply_pairs(builder, isa.TARGET, *args)


@_define_intrinsic
def dot(_: Any, totals: Any, activations: Any, weights: Any) -> Any:
    """Add the products of each four adjacent `activations` and `weights` to an int32 lane of `totals`."""
    return totals(totals, activations, weights), lambda _, builder, __, args: isa.dot(builder, isa.TARGET, *args)


def minimum(a: Any, b: Any) -> Any:
    """Return the lane-wise minimum of integers."""


def maximum(a: Any, b: Any) -> Any:
    """Return the lane-wise maximum of integers."""


def subtract_sat(a: Any, b: Any) -> Any:
    """Saturating subtraction: return `max(a - b, 0)` for unsigned lanes."""


def _define_binary(function: Any, unsigned: str, signed: str | None = None, floating: str | None = None) -> None:
    """Overload `function` for vectors. Each name is a method of LLVM's builder, a comparison or an intrinsic."""

    @type_callable(function)
    def infer_type(_: Any) -> Any:
        def get_result_type(a: Any, b: Any) -> Vector | None:
            if isinstance(a, Vector) and (a == b or isinstance(b, types.Number)):
                return Vector(types.boolean, a.count) if function is operator.ge else a
            return None

        return get_result_type

    @lower_builtin(function, Vector, Vector)
    @lower_builtin(function, Vector, types.Number)
    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value_type = signature.args[0]
        a, b = args[0], _broadcast_scalar(context, builder, args[1], signature.args[1], value_type)
        name = floating if value_type.dtype == types.float32 else (value_type.dtype.signed and signed) or unsigned
        assert name, f"{value_type} has no {function.__name__}"
        if function is operator.ge:
            return getattr(builder, name)(">=", a, b)
        if hasattr(builder, name):
            return getattr(builder, name)(a, b)
        return isa.call_intrinsic(builder, f"{name}.v{value_type.count}i{value_type.dtype.bitwidth}", a.type, a, b)


_define_binary(operator.add, "add", floating="fadd")
_define_binary(operator.sub, "sub", floating="fsub")
_define_binary(operator.mul, "mul", floating="fmul")
_define_binary(operator.truediv, "", floating="fdiv")
_define_binary(operator.rshift, "lshr", "ashr")
_define_binary(operator.lshift, "shl")
_define_binary(operator.and_, "and_")
_define_binary(operator.or_, "or_")
_define_binary(operator.ge, "icmp_unsigned", "icmp_signed", "fcmp_ordered")
_define_binary(minimum, "umin", "smin")
_define_binary(maximum, "umax", "smax")
_define_binary(subtract_sat, "usub.sat")
