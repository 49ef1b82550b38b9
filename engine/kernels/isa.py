"""The three vector operations that have code for each instruction set, as LLVM IR.

Each takes vectors of any whole number of registers, and gives the same result on every instruction set.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba.core import config
from numba.core.cgutils import get_or_insert_function
from numba.core.codegen import get_host_cpu_features

I8, I16, I32 = ir.IntType(8), ir.IntType(16), ir.IntType(32)


class Target(NamedTuple):
    """An instruction set: the bytes in a register, and the names of the available LLVM intrinsics."""

    name: str
    lanes: int = 16
    shuffle_bytes: str | None = None
    byte_pairs: str | None = None
    word_pairs: str | None = None
    dot: str | None = None


_AVX512 = Target("AVX-512", 64, "x86.avx512.pshuf.b.512", "x86.avx512.pmaddubs.w.512", "x86.avx512.pmaddw.d.512")
_AVX2 = Target("AVX2", 32, "x86.avx2.pshuf.b", "x86.avx2.pmadd.ub.sw", "x86.avx2.pmadd.wd")
_NEON = Target("NEON", 16, "aarch64.neon.tbl1.v16i8")
_TARGETS = {
    "avx512bw avx512vnni": _AVX512._replace(name="AVX-512 VNNI", dot="x86.avx512.vpdpbusd.512"),
    "avx512bw": _AVX512,
    "avx2 avxvnni": _AVX2._replace(name="AVX2 VNNI", dot="x86.avx512.vpdpbusd.256"),
    "avx2": _AVX2,
    "ssse3": Target("SSSE3", 16, "x86.ssse3.pshuf.b.128", "x86.ssse3.pmadd.ub.sw.128", "x86.sse2.pmadd.wd"),
    "neon dotprod": _NEON._replace(name="NEON dotprod", dot="aarch64.neon.sdot.v4i32.v16i8"),
    "neon": _NEON,
    "": Target("generic"),
}


def select_target(triple: str, features: str) -> Target:
    """Return the best instruction set for an LLVM target, given its features as in "+avx2,-avx512f"."""
    enabled = {feature[1:] for feature in features.split(",") if feature.startswith("+")}
    if triple.startswith(("aarch64", "arm64")):  # NEON is part of the architecture, and macOS lists no features
        enabled.add("neon")
    return next(target for required, target in _TARGETS.items() if enabled.issuperset(required.split()))


# Numba's target. NUMBA_CPU_FEATURES can restrict it to a subset of the host's features.
TARGET = select_target(
    binding.get_process_triple(), get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
)


def get_instruction_set() -> str:
    """Return the name of the SIMD instruction set that the kernels are compiled for."""
    return TARGET.name


def call_intrinsic(builder: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    function_type = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(get_or_insert_function(builder.module, function_type, f"llvm.{name}"), args)


def select_lanes(builder: ir.IRBuilder, lanes: Sequence[int], a: ir.Value, b: ir.Value | None = None) -> ir.Value:
    """Return the given lanes of `a`, or of the concatenation of `a` and `b`."""
    order = ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))
    return builder.shuffle_vector(a, b or a, order)


def concatenate_vectors(builder: ir.IRBuilder, parts: list[ir.Value]) -> ir.Value:
    while len(parts) > 1:
        lanes = range(2 * parts[0].type.count)
        parts = [select_lanes(builder, lanes, *pair) for pair in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def shuffle_bytes(builder: ir.IRBuilder, target: Target, tables: ir.Value, indexes: ir.Value) -> ir.Value:
    """Each byte of `indexes`, from 0 to 15, selects a byte from its own group of 16 in `tables`."""

    def emit_register(table: ir.Value, index: ir.Value) -> ir.Value:
        if target.shuffle_bytes:
            return call_intrinsic(builder, target.shuffle_bytes, table.type, table, index)
        result = table
        for lane in map(I32, range(16)):
            entry = builder.extract_element(table, builder.extract_element(index, lane))
            result = builder.insert_element(result, entry, lane)
        return result

    return _map_registers(builder, target, emit_register, tables, indexes)


def multiply_pairs(builder: ir.IRBuilder, target: Target, unsigned: ir.Value, signed: ir.Value) -> ir.Value:
    """Multiply bytes and add adjacent products. The sums must fit in 16 bits."""

    def emit_register(a: ir.Value, b: ir.Value) -> ir.Value:
        if target.byte_pairs:
            return call_intrinsic(builder, target.byte_pairs, ir.VectorType(I16, target.lanes // 2), a, b)
        wide_type = ir.VectorType(I16, target.lanes)
        return _add_pairs(builder, builder.mul(builder.zext(a, wide_type), builder.sext(b, wide_type)))

    return _map_registers(builder, target, emit_register, unsigned, signed)


def dot(builder: ir.IRBuilder, target: Target, totals: ir.Value, activations: ir.Value, weights: ir.Value) -> ir.Value:
    """Add four products of bytes to each 32-bit total, for each run of `weights` that is as long as `totals`.

    `activations` has a register for each of `weights`, or one for each run. They have 7 bits, so a pair of products
    cannot saturate. The pairs of all runs must sum within 16 bits, which saves widening each of them.
    """
    sums, inputs, factors = (_split_registers(builder, target, vector) for vector in (totals, activations, weights))
    operands = [(inputs[index * len(inputs) // len(factors)], factor) for index, factor in enumerate(factors)]

    def emit_register(total: ir.Value, runs: list[tuple[ir.Value, ir.Value]]) -> ir.Value:
        if target.dot:
            for a, b in runs:
                if target.dot.startswith("x86"):  # the signature that every LLVM version accepts
                    a, b = builder.bitcast(a, total.type), builder.bitcast(b, total.type)
                total = call_intrinsic(builder, target.dot, total.type, total, a, b)
            return total
        pairs = reduce(builder.add, (multiply_pairs(builder, target, *run) for run in runs))
        if target.word_pairs:
            return builder.add(total, call_intrinsic(builder, target.word_pairs, total.type, pairs, pairs.type(1)))
        return builder.add(total, _add_pairs(builder, builder.sext(pairs, ir.VectorType(I32, pairs.type.count))))

    return concatenate_vectors(
        builder, [emit_register(total, operands[n :: len(sums)]) for n, total in enumerate(sums)]
    )


def _add_pairs(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    return builder.add(*(select_lanes(builder, range(first, vector.type.count, 2), vector) for first in (0, 1)))


def _split_registers(builder: ir.IRBuilder, target: Target, vector: ir.Value) -> list[ir.Value]:
    size = target.lanes * 8 // vector.type.element.width
    return [select_lanes(builder, range(start, start + size), vector) for start in range(0, vector.type.count, size)]


def _map_registers(builder: ir.IRBuilder, target: Target, emit: Callable[..., ir.Value], *vectors: ir.Value) -> Any:
    registers = (_split_registers(builder, target, vector) for vector in vectors)
    return concatenate_vectors(builder, [emit(*operands) for operands in zip(*registers, strict=True)])
