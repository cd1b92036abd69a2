"""The table of operator cases, by family."""

from . import algebra, basic, elementwise, layers, oneflows, placing, summaries

CASES = [
    case for family in (basic, elementwise, placing, summaries, algebra, layers, oneflows) for case in family.CASES
]

OPERATORS = {
    "add": "add", "sub": "sub", "mul": "mul", "div": "truediv", "pow": "pow", "matmul": "matmul", "neg": "neg",
    "abs": "abs", "eq": "eq", "ne": "ne", "lt": "lt", "le": "le", "gt": "gt", "ge": "ge", "bitwise_and": "and_",
    "bitwise_or": "or_", "bitwise_xor": "xor", "bitwise_not": "invert", "floor_divide": "floordiv", "fmod": "mod",
}  # fmt: skip
