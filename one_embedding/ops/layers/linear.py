"""Linear layers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...core.base import wrap
from ...core.grad_mode import is_grad_enabled
from ...core.precision import mixed_precision
from ...core.recording import Operand, needs_grad, record_joint
from ...kernels import kernels_for
from ...kernels.masks import KEEP_ALL
from ..boundary import ShapeError, op
from ..common import cast_to, for_products, operand_type, packed, widened
from ..contraction import einsum
from ..products import matmul
from .dropouts import draw_mask, dropout

if TYPE_CHECKING:
    from ..._tensor import Tensor


__all__ = ["bilinear", "linear"]  # fmt: skip


@op
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `input @ weight.T + bias`."""
    return fused_linear(input, weight, bias, relu=False)


@op
def fused_linear(input: Tensor, weight: Tensor, bias: Tensor | None, relu: bool, dropout_rate: float = 0.0) -> Tensor:
    if dropout_rate and not relu:  # the fused gradient reads the mask from the ReLU's zeros
        return dropout(fused_linear(input, weight, bias, relu), dropout_rate)
    input, weight, bias = for_products(input, weight, bias)
    if input.dtype._is_narrow and not input.is_cuda:  # the CPU has fast products in float32 only
        with mixed_precision(None):
            result = fused_linear(widened(input), widened(weight), widened(bias), relu, dropout_rate)
            return cast_to(result, input.dtype)
    if input.ndim == 0 or weight.ndim == 0 or input.shape[-1] != weight.shape[-1]:
        raise ShapeError(
            f"linear: an input of shape {tuple(input.shape)} does not fit a weight of shape {tuple(weight.shape)}."
        )
    if not (_has_kernels(input) and _has_kernels(weight) and weight.ndim == 2) or (
        bias is not None and bias.shape != weight.shape[:1]
    ):
        result = matmul(input, weight.t())
        result = result if bias is None else result + bias
        return dropout(result.relu(), dropout_rate) if relu else result
    if input.ndim != 2:
        result = fused_linear(input.reshape(-1, input.shape[-1]), weight, bias, relu, dropout_rate)
        return result.reshape(*input.shape[:-1], -1)

    x, w, kernels, dtype = Operand(input), Operand(weight), kernels_for(input._array), input._array.dtype
    array = kernels.empty((len(input), len(weight)), dtype)
    mask = draw_mask(dropout_rate) if dropout_rate else KEEP_ALL
    offsets = weight.new_zeros(len(weight)) if bias is None else bias
    operands = operand_type(input)
    kernels.linear(packed(input), packed(weight), packed(offsets), relu, mask, array, operands)
    input_needs_grad = needs_grad(input)

    def backward(g: Tensor) -> list[Tensor | None]:
        output = g if activations is None else activations.saved
        if is_grad_enabled():  # under `create_graph`, the gradient needs a history of its own
            g = g * (output > 0) if relu else g
            g = g * mask.scale if dropout_rate else g
            return [matmul(g, w.saved), matmul(g, x.saved, transpose_a=True), g]
        to_input = kernels.empty(x.array.shape, dtype) if input_needs_grad else None
        gradient = packed(g)
        arrays = packed(x.saved), packed(w.saved), output._array if relu else gradient
        to_weight, to_bias = kernels.linear_backward(gradient, *arrays, relu, mask, to_input, operands)
        return [None if to_input is None else wrap(to_input), wrap(to_weight), wrap(to_bias)]

    result = record_joint("linear", array, [input, weight, bias], backward)
    activations = Operand(result.detach()) if relu else None
    return result


def _has_kernels(x: Tensor) -> bool:
    return x._array.dtype.name in ("float32", "float64") and x._array.size > 0


@op
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `input1 @ weight[k] @ input2 + bias[k]` for each output k."""
    if input1.shape[:-1] != input2.shape[:-1] or weight.shape[1:] != input1.shape[-1:] + input2.shape[-1:]:
        raise ValueError(f"{tuple(input1.shape)} and {tuple(input2.shape)} do not fit a weight {tuple(weight.shape)}.")
    result = einsum("...i,kij,...j->...k", input1, weight, input2)
    return result if bias is None else result + bias
