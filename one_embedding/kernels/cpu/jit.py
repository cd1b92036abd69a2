"""How kernels are compiled, and the scalar instructions that Numba does not offer."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, register_jitable

F = TypeVar("F", bound=Callable[..., Any])

LINE_BYTES = 64
AHEAD = 32  # items between a prefetch and its use: about one trip to memory

# Kernels never allocate, so they go without Numba's reference counts, whose atomics would sit in the inner loops.
_OPTIONS = {"error_model": "numpy", "_nrt": False}


def _compiled(function: F, **options: Any) -> F:
    compiled = numba.njit(nogil=True, **options, **_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # no folder can be written, so each process compiles for itself
        compiled.enable_caching()
    return compiled


def kernel(function: F) -> F:
    """Compile an entry point. Numba's cache notices edits to the kernel's own file only: see `make clean`."""
    return _compiled(function)


def summing_kernel(function: F) -> F:
    """`kernel` whose sums may be reordered, so that they use vector registers."""
    return _compiled(function, fastmath={"reassoc"})


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function into the kernels that call it."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def instruction(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Define a function by the LLVM code that it stands for."""
    return intrinsic(definition)


def element_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Address element `args[1]` of the contiguous array `args[0]`, counting through all its dimensions."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.gep(data, [context.cast(builder, args[1], signature.args[1], types.intp)])


def call_llvm(builder: Any, name: str, result_type: Any, *args: Any) -> Any:
    function_type = ir.FunctionType(result_type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), args)


def _emit_prefetch(builder: Any, pointer: Any, level: int) -> None:
    for_reading, closeness, data_cache = (cgutils.int32_t(flag) for flag in (0, 4 - level, 1))
    pointer = builder.bitcast(pointer, cgutils.voidptr_t)
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, closeness, data_cache)


@instruction
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start loading the cache line of a flat offset. An offset outside the array is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _emit_prefetch(builder, element_pointer(context, builder, signature, args), level=1)

    return types.void(array, offset), emit


@instruction
def peek(_: Any, array: Any, offset: Any) -> Any:
    """Read an integer at a flat offset as an int64, without the test for a negative index that `[]` makes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.cast(
            builder, builder.load(element_pointer(context, builder, signature, args)), array.dtype, types.int64
        )

    return types.int64(array, offset), emit


@instruction
def prefetch_span(_: Any, array: Any, offset: Any, length: Any) -> Any:
    """Start loading every cache line of `length` elements. The loop is written here so that LLVM cannot unroll it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = element_pointer(context, builder, signature, args)
        start, end = (builder.ptrtoint(at, cgutils.intp_t) for at in (pointer, builder.gep(pointer, [args[2]])))
        first_line = builder.and_(start, start.type(-LINE_BYTES))
        before, loop, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
        builder.branch(loop)
        builder.position_at_end(loop)
        line = builder.phi(start.type)
        _emit_prefetch(builder, builder.inttoptr(line, cgutils.voidptr_t), level=2)  # it has room for more requests
        following = builder.add(line, line.type(LINE_BYTES))
        line.add_incoming(first_line, before)
        line.add_incoming(following, loop)
        repeat = builder.cbranch(builder.icmp_unsigned("<", following, end), loop, after)
        loop_id = ir.MDValue(builder.module, [], name=str(len(builder.module.metadata)))
        loop_id.operands = (loop_id, builder.module.add_metadata(["llvm.loop.unroll.disable"]))
        repeat.set_metadata("llvm.loop", loop_id)
        builder.position_at_end(after)

    return types.void(array, offset, types.intp), emit


@instruction
def scale_down(_: Any, fraction: Any, size: Any) -> Any:
    """Return `fraction * size // 2**64`: a place in `range(size)` that keeps the hashes' order."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(builder.zext(args[0], wide), builder.zext(args[1], wide))
        return builder.trunc(builder.lshr(product, wide(64)), ir.IntType(64))

    return types.int64(types.uint64, types.int64), emit


def _unaligned_reader(bits: int) -> Callable[..., Any]:
    def read(_: Any, array: Any, offset: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pointer = element_pointer(context, builder, signature, args)
            word = builder.load(builder.bitcast(pointer, ir.IntType(bits).as_pointer()), align=1)
            return builder.zext(word, ir.IntType(64))

        return types.uint64(array, offset), emit

    return instruction(read)


read_uint32 = _unaligned_reader(32)
read_uint64 = _unaligned_reader(64)
