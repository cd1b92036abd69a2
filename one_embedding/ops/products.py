"""Matrix products."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..core.base import wrap
from ..core.grad_mode import is_grad_enabled
from ..core.recording import Operand, needs_grad, record, record_joint
from ..kernels import kernels_for
from ..kernels.arrays import Array, namespace
from .common import ShapeError, checked, op, same_device

if TYPE_CHECKING:
    from .._tensor import Tensor


def check_alike(name: str, *tensors: Tensor) -> None:
    same_device(*tensors)
    if any(tensor.dtype is not tensors[0].dtype for tensor in tensors):
        found = " and ".join(dict.fromkeys(str(tensor.dtype) for tensor in tensors))
        raise RuntimeError(f"{name}: expected tensors of one dtype, but got {found}. Convert with .float() or .to().")


def packed(x: Tensor) -> Array:
    """Return the tensor's values in order, as kernels need them."""
    return x._array if x._array.flags.c_contiguous else namespace(x._array).ascontiguousarray(x._array)


def has_kernels(x: Tensor) -> bool:
    return x._array.dtype.name in ("float32", "float64") and x._array.size > 0


@op
def matmul(
    input: Tensor, other: Tensor, transpose_a: bool = False, transpose_b: bool = False, alpha: float = 1.0
) -> Tensor:
    """Multiply matrices, vectors or broadcast batches of matrices, and scale the result by `alpha`."""
    check_alike("matmul", input, other)
    if input.ndim == 0 or other.ndim == 0:
        raise ValueError("both arguments need at least one dimension. Use mul() for scalars.")
    left, right = input.transpose(-1, -2) if transpose_a else input, other.transpose(-1, -2) if transpose_b else other
    a, b = Operand(left[None] if left.ndim == 1 else left), Operand(right[:, None] if right.ndim == 1 else right)
    if a.array.shape[-1] != b.array.shape[-2]:
        raise ValueError(f"cannot multiply the shapes {tuple(left.shape)} and {tuple(right.shape)}.")
    if a.array.ndim > 2 and b.array.ndim == 2:  # one large product, and no batch of gradients for `b` to sum
        result = matmul(a.value.flatten(0, -2), b.value).reshape(*a.array.shape[:-1], b.array.shape[1])
    else:
        rules = (a, lambda g: matmul(g, b.saved, transpose_b=True)), (b, lambda g: matmul(a.saved, g, transpose_a=True))
        result = record("matmul", a.array @ b.array, *rules)
    result = result.squeeze(-2) if left.ndim == 1 else result
    result = result.squeeze(-1) if right.ndim == 1 else result
    return result if alpha == 1 else result * alpha


def _check_ndim(name: str, ndim: int, a: Tensor, b: Tensor) -> None:
    if (checked(a).ndim, checked(b).ndim) != (ndim, ndim) or a.shape[:-2] != b.shape[:-2]:
        raise ShapeError(f"{name}: expected matching {ndim}-d tensors, but got {tuple(a.shape)} and {tuple(b.shape)}.")


def dot(input: Tensor, other: Tensor) -> Tensor:
    """Return the inner product of two vectors."""
    _check_ndim("dot", 1, input, other)
    return matmul(input, other)


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """Multiply two matrices."""
    _check_ndim("mm", 2, input, mat2)
    return matmul(input, mat2)


def bmm(a: Tensor, b: Tensor, transpose_a: bool = False, transpose_b: bool = False, alpha: float = 1.0) -> Tensor:
    """Multiply two equally long batches of matrices."""
    _check_ndim("bmm", 3, a, b)
    return matmul(a, b, transpose_a, transpose_b, alpha)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `input @ weight.T + bias`."""
    return fused_linear(input, weight, bias, relu=False)


def fused_linear(input: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
    check_alike("linear", input, weight, *([] if bias is None else [bias]))
    if input.ndim == 0 or weight.ndim == 0 or input.shape[-1] != weight.shape[-1]:
        raise ShapeError(
            f"linear: an input of shape {tuple(input.shape)} does not fit a weight of shape {tuple(weight.shape)}."
        )
    if not (has_kernels(input) and has_kernels(weight) and weight.ndim == 2) or (
        bias is not None and bias.shape != weight.shape[:1]
    ):
        result = matmul(input, weight.t())
        result = result if bias is None else result + bias
        return result.relu() if relu else result
    if input.ndim != 2:
        return fused_linear(input.reshape(-1, input.shape[-1]), weight, bias, relu).reshape(*input.shape[:-1], -1)

    x, w, kernels, dtype = Operand(input), Operand(weight), kernels_for(input._array), input._array.dtype
    array = kernels.empty((len(input), len(weight)), dtype)
    kernels.linear(
        packed(input), packed(weight), packed(weight.new_zeros(len(weight)) if bias is None else bias), relu, array
    )
    input_needs_grad = needs_grad(input)

    def backward(g: Tensor) -> list[Tensor | None]:
        output = g if activations is None else activations.saved
        if is_grad_enabled():  # under `create_graph`, the gradient needs a history of its own
            g = g * (output > 0) if relu else g
            return [matmul(g, w.saved), matmul(g, x.saved, transpose_a=True), g]
        to_input = kernels.empty(x.array.shape, dtype) if input_needs_grad else None
        gradient = packed(g)
        arrays = packed(x.saved), packed(w.saved), output._array if relu else gradient
        to_weight, to_bias = kernels.linear_backward(gradient, *arrays, relu, to_input)
        return [None if to_input is None else wrap(to_input), wrap(to_weight), wrap(to_bias)]

    result = record_joint("linear", array, [input, weight, bias], backward)
    activations = Operand(result.detach()) if relu else None
    return result
