"""Attention, and the Transformer's encoder. They have PyTorch's arguments and state."""

import copy
from collections.abc import Callable
from typing import Any

from ..._tensor import Tensor
from ...core.devices import DeviceLike
from ...ops.boundary import ShapeError
from ...ops.creation import DType, empty, zeros
from ...ops.joining import cat
from ...ops.layers.attention import as_bias, attention_weights, causal_bias
from ...store.errors import OptionError
from .. import functional, init
from ..module import Module
from ..parameter import Parameter
from .activation import Dropout
from .containers import ModuleList
from .layer import Layer
from .linear import Linear
from .normalisation import LayerNorm

__all__ = ["MultiheadAttention", "TransformerEncoder", "TransformerEncoderLayer"]


class MultiheadAttention(Layer):
    """Attention in several heads, between linear projections. A boolean mask is True where a key is hidden."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: DeviceLike | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        if min(embed_dim, num_heads) < 1 or embed_dim % num_heads:
            raise OptionError(f"embed_dim must be a positive multiple of num_heads, but got {embed_dim}, {num_heads}.")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first
        place: dict[str, Any] = {"device": device, "dtype": dtype}
        is_packed = self.kdim == self.vdim == embed_dim

        def add(name: str, wanted: bool, fill: Callable[[Tensor], Any], *shape: int) -> None:
            self.register_parameter(name, Parameter(fill(empty(*shape, **place))) if wanted else None)

        add("in_proj_weight", is_packed, init.xavier_uniform_, 3 * embed_dim, embed_dim)
        for name, width in (("q", embed_dim), ("k", self.kdim), ("v", self.vdim)):
            add(f"{name}_proj_weight", not is_packed, init.xavier_uniform_, embed_dim, width)
        add("in_proj_bias", bias, init.zeros_, 3 * embed_dim)
        add("bias_k", add_bias_kv, init.xavier_normal_, 1, 1, embed_dim)
        add("bias_v", add_bias_kv, init.xavier_normal_, 1, 1, embed_dim)
        self.out_proj = Linear(embed_dim, embed_dim, bias, **place)
        if bias:
            init.zeros_(self.out_proj.bias)

    def _heads(self, inputs: list[Tensor]) -> list[Tensor]:
        """Project the query, key and value, and return each as `(batch, heads, length, head_dim)`."""
        weights = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        if self.in_proj_weight is not None:
            weights = self.in_proj_weight.chunk(3)
        biases = [None] * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        projected = list(map(functional.linear, inputs, weights, biases))
        for place, learnt in ((1, self.bias_k), (2, self.bias_v)):
            added = [] if learnt is None else [learnt]
            if self.add_zero_attn:
                added.append(zeros(1, 1, self.embed_dim, dtype=inputs[0].dtype, device=inputs[0].device))
            if added:
                projected[place] = cat([projected[place], cat(added, 1).expand(len(inputs[0]), -1, -1)], 1)
        return [one.unflatten(2, (self.num_heads, self.head_dim)).transpose(1, 2) for one in projected]

    def _bias(
        self, query: Tensor, keys: int, padding: Tensor | None, mask: Tensor | None, is_causal: bool
    ) -> Tensor | None:
        batch, queries = query.shape[:2]
        bias = causal_bias(queries, keys, query) if is_causal and mask is None else None
        if mask is not None:
            if mask.shape not in ((queries, keys), (batch * self.num_heads, queries, keys)):
                raise ShapeError(
                    f"attn_mask must be ({queries}, {keys}) or ({batch * self.num_heads}, {queries}, {keys}), "
                    f"but it is {tuple(mask.shape)}."
                )
            bias = as_bias(mask, query, attends_where=False)
            bias = bias.unflatten(0, (batch, self.num_heads)) if bias.ndim == 3 else bias
        if padding is not None:
            if padding.shape != (batch, keys):
                raise ShapeError(f"key_padding_mask must be ({batch}, {keys}), but it is {tuple(padding.shape)}.")
            by_key = as_bias(padding, query, attends_where=False)[:, None, None]
            bias = by_key if bias is None else bias + by_key
        added_keys = (self.bias_k is not None) + self.add_zero_attn
        if bias is None or not added_keys:
            return bias
        return cat([bias, bias.new_zeros(*bias.shape[:-1], added_keys)], -1)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Return the output and the weights. With no `attn_mask`, `is_causal` hides each position's later ones."""
        inputs, is_batched = [query, key, value], query.ndim == 3
        if {one.ndim for one in inputs} not in ({2}, {3}) or key.shape[:-1] != value.shape[:-1]:
            shapes = ", ".join(str(tuple(one.shape)) for one in inputs)
            raise ShapeError(f"query, key and value need 2 or 3 dimensions, and each key a value, but got {shapes}.")
        if not is_batched:
            inputs = [one.unsqueeze(0) for one in inputs]
            key_padding_mask = None if key_padding_mask is None else key_padding_mask.unsqueeze(0)
        elif not self.batch_first:
            inputs = [one.transpose(0, 1) for one in inputs]
        bias = self._bias(inputs[0], inputs[1].shape[1], key_padding_mask, attn_mask, is_causal)
        queries, keys, values = self._heads(inputs)
        weights = attention_weights(queries, keys, bias, None, self.dropout if self.training else 0.0)
        output = self.out_proj((weights @ values).transpose(1, 2).flatten(2))
        if not is_batched:
            output, weights = output.squeeze(0), weights.squeeze(0)
        elif not self.batch_first:
            output = output.transpose(0, 1)
        if not need_weights:
            return output, None
        return output, weights.mean(-3) if average_attn_weights else weights


class TransformerEncoderLayer(Module):
    """Self-attention and then an MLP, each with a residual connection and layer normalisation."""

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        if isinstance(activation, str) and activation not in ("relu", "gelu"):
            raise OptionError(f"activation must be 'relu', 'gelu' or a function, but got {activation!r}.")
        place: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        self.self_attn = MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **place)
        self.linear1, self.dropout = Linear(d_model, dim_feedforward, **place), Dropout(dropout)
        self.linear2, self.norm_first = Linear(dim_feedforward, d_model, **place), norm_first
        self.norm1, self.norm2 = (LayerNorm(d_model, layer_norm_eps, **place) for _ in range(2))
        self.dropout1, self.dropout2 = Dropout(dropout), Dropout(dropout)
        self.activation = getattr(functional, activation) if isinstance(activation, str) else activation

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        def attended(x: Tensor) -> Tensor:
            return self.dropout1(self.self_attn(x, x, x, src_key_padding_mask, False, src_mask, is_causal=is_causal)[0])

        def fed_forward(x: Tensor) -> Tensor:
            return self.dropout2(self.linear2(self.dropout(self.activation(self.linear1(x)))))

        for norm, block in ((self.norm1, attended), (self.norm2, fed_forward)):
            src = src + block(norm(src)) if self.norm_first else norm(src + block(src))
        return src


class TransformerEncoder(Module):
    """Copies of a layer, one after another, and then `norm`. The last two arguments are PyTorch's hints."""

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__()
        self.layers = ModuleList(copy.deepcopy(encoder_layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        for layer in self.layers:
            src = layer(src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal))
        return src if self.norm is None else self.norm(src)
