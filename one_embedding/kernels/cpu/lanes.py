"""A vector of 16 floats as a Numba value, with arithmetic operators.

LLVM's own vectoriser leaves loops as short as an embedding row scalar. Written on lanes, they always use the widest
registers that the processor has. Each lane is computed alone, so results do not depend on that width.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

from .jit import LINE_BYTES, call_llvm, element_pointer, instruction

LANES = 16
_SHORT_SIZES = (1, 2)  # a first-order weight, and a value's totals


class Lanes(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        self.suffix = f"v{LANES}f{element.bitwidth}"
        super().__init__(name=f"Lanes({element})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.element).get_value_type(), LANES))


def repeat(builder: Any, scalar: Any) -> Any:
    blank = ir.VectorType(scalar.type, LANES)(None)
    first = builder.insert_element(blank, scalar, cgutils.int32_t(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(cgutils.int32_t, LANES)(None))


def _as_lanes(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """Spread scalar arguments over the lanes, in the result's precision."""
    element = signature.return_type.element
    return [
        value if isinstance(kind, Lanes) else repeat(builder, context.cast(builder, value, kind, element))
        for kind, value in zip(signature.args, args, strict=True)
    ]


def _first_lanes(builder: Any, count: Any) -> Any:
    numbers = ir.VectorType(cgutils.int32_t, LANES)(list(range(LANES)))
    return builder.icmp_signed("<", numbers, repeat(builder, builder.trunc(count, cgutils.int32_t)))


@instruction
def zeros(_: Any, array: Any) -> Any:
    """Zeros in the precision of `array`."""
    lanes = Lanes(array.dtype)
    return lanes(array), lambda context, builder, signature, args: context.get_value_type(lanes)(None)


def _by_count(builder: Any, count: Any, move_exactly: Callable[[int], None], move_masked: Callable[[], None]) -> None:
    """A masked access touches a whole vector's cache lines, and stalls the loads near it. So the shortest have none."""
    with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), likely=True) as (whole, part):
        with whole:
            move_exactly(LANES)
        with part:
            masked, after = builder.append_basic_block(), builder.append_basic_block()
            switch = builder.switch(count, masked)
            for size in _SHORT_SIZES:
                switch.add_case(count.type(size), block := builder.append_basic_block())
                builder.position_at_end(block)
                move_exactly(size)
                builder.branch(after)
            builder.position_at_end(masked)
            move_masked()
            builder.branch(after)
            builder.position_at_end(after)


def _resized(builder: Any, vector: Any, size: int) -> Any:
    """Cut a vector short, or pad it with zeros."""
    places = [min(lane, vector.type.count) for lane in range(size)]
    return builder.shuffle_vector(vector, vector.type(None), ir.VectorType(cgutils.int32_t, size)(places))


def _vector_pointer(builder: Any, pointer: Any, element: Any, size: int) -> Any:
    return builder.bitcast(pointer, ir.VectorType(element, size).as_pointer())


@instruction
def load(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """Read `min(count, LANES)` elements from a flat offset. The other lanes are zero."""
    lanes = Lanes(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(lanes)
        pointer = functools.partial(
            _vector_pointer, builder, element_pointer(context, builder, signature, args), vector.element
        )
        result = cgutils.alloca_once(builder, vector)

        def exactly(size: int) -> None:
            builder.store(_resized(builder, builder.load(pointer(size), align=1), LANES), result)

        def masked() -> None:
            operands = pointer(LANES), cgutils.int32_t(1), _first_lanes(builder, args[2]), vector(None)
            builder.store(call_llvm(builder, f"llvm.masked.load.{lanes.suffix}.p0", vector, *operands), result)

        _by_count(builder, args[2], exactly, masked)
        return builder.load(result)

    return lanes(array, offset, types.int64), emit


@instruction
def store(_: Any, array: Any, offset: Any, count: Any, value: Any) -> Any:
    """Write the first `min(count, LANES)` lanes at a flat offset."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = functools.partial(
            _vector_pointer, builder, element_pointer(context, builder, signature, args), args[3].type.element
        )

        def exactly(size: int) -> None:
            builder.store(_resized(builder, args[3], size), pointer(size), align=1)

        def masked() -> None:
            operands = args[3], pointer(LANES), cgutils.int32_t(1), _first_lanes(builder, args[2])
            call_llvm(builder, f"llvm.masked.store.{value.suffix}.p0", ir.VoidType(), *operands)

        _by_count(builder, args[2], exactly, masked)

    return types.void(array, offset, types.int64, Lanes(array.dtype)), emit


@instruction
def stream(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write a whole, aligned vector past the caches, which saves reading its line first. End with `fence`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.bitcast(element_pointer(context, builder, signature, args), args[2].type.as_pointer())
        write = builder.store(args[2], pointer, align=LINE_BYTES)
        write.set_metadata("nontemporal", builder.module.add_metadata([cgutils.int32_t(1)]))

    return types.void(array, offset, Lanes(array.dtype)), emit


@instruction
def fence(_: Any) -> Any:
    """Make earlier writes visible to other threads."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), emit


@instruction
def has_nan(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_unordered("uno", args[0], args[0]), ir.IntType(LANES))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(value), emit


@instruction
def where_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where `left < right`, and `otherwise` in the rest, NaN included."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, chosen, other = _as_lanes(context, builder, signature, args)
        return builder.select(builder.fcmp_ordered("<", a, b), chosen, other)

    lanes = left if isinstance(left, Lanes) else right
    return lanes(left, right, then, otherwise), emit


def _llvm_function(name: str, *kinds: Any) -> Any:
    """Type and emit a call of LLVM's vector function `name`."""
    lanes = next(kind for kind in kinds if isinstance(kind, Lanes))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = _as_lanes(context, builder, signature, args)
        return call_llvm(builder, f"llvm.{name}.{lanes.suffix}", values[0].type, *values)

    return lanes(*kinds), emit


sqrt = instruction(lambda _, value: _llvm_function("sqrt", value))
magnitude = instruction(lambda _, value: _llvm_function("fabs", value))
power = instruction(lambda _, base, exponent: _llvm_function("pow", base, exponent))
copy_sign = instruction(lambda _, size, sign: _llvm_function("copysign", size, sign))
multiply_add = instruction(lambda _, a, b, addend: _llvm_function("fmuladd", a, b, addend))


def _define_operator(symbols: tuple[Callable[..., Any], ...], opcode: str) -> None:
    def result_type(_: Any) -> Callable[[Any, Any], Any]:
        return lambda left, right: next((kind for kind in (left, right) if isinstance(kind, Lanes)), None)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, opcode)(*_as_lanes(context, builder, signature, args))

    for symbol in symbols:
        type_callable(symbol)(result_type)
        for operands in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
            lower_builtin(symbol, *operands)(emit)


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub, operator.isub), "fsub")
_define_operator((operator.mul, operator.imul), "fmul")
_define_operator((operator.truediv,), "fdiv")
