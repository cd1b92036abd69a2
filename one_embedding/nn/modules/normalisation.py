"""Normalisation layers."""

from ..._tensor import Tensor
from ...core import dtypes
from ...core.devices import DeviceLike
from ...ops.boundary import ShapeError
from ...ops.common import Ints, checked, listed
from ...ops.creation import DType, ones, zeros
from ...ops.layers.synced_normalisation import batch_norm_over_ranks
from ...store.errors import OptionError
from .. import functional, init
from ..module import Module
from ..parameter import Parameter
from .layer import Layer, refuse_channels_last

__all__ = [
    "BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "FusedBatchNorm1d", "FusedBatchNorm2d", "FusedBatchNorm3d",
    "GroupNorm", "InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d", "LayerNorm", "RMSLayerNorm", "RMSNorm",
    "SyncBatchNorm",
]  # fmt: skip


class _Affine(Layer):
    def _make_affine(self, wanted: bool, shape: Ints, device: DeviceLike | None, dtype: DType) -> None:
        for name, make in (("weight", ones), ("bias", zeros)):
            self.register_parameter(name, Parameter(make(shape, device=device, dtype=dtype)) if wanted else None)

    def reset_parameters(self) -> None:
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)


class _ChannelNorm(_Affine):
    _ndims: tuple[int, ...]
    _counts_batches = True

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        refuse_channels_last(self)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self._make_affine(affine, num_features, device, dtype)
        for name, make in (("running_mean", zeros), ("running_var", ones)):
            self.register_buffer(name, make(num_features, device=device, dtype=dtype) if track_running_stats else None)
        counts = track_running_stats and self._counts_batches
        self.register_buffer("num_batches_tracked", zeros((), dtype=dtypes.int64, device=device) if counts else None)

    def reset_running_stats(self) -> None:
        for name, buffer in self.named_buffers():
            buffer.fill_(name == "running_var")

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _check(self, x: Tensor) -> None:
        if checked(x).ndim not in self._ndims:
            raise ShapeError(
                f"{type(self).__name__}: expected {self._ndims} dimensions, but got the shape {tuple(x.shape)}."
            )


class _BatchNorm(_ChannelNorm):
    _function = staticmethod(functional.batch_norm)

    def forward(self, x: Tensor) -> Tensor:
        self._check(x)
        counts = self.training and self.track_running_stats and self.num_batches_tracked is not None
        momentum = 1 / (self.num_batches_tracked.item() + 1) if counts and self.momentum is None else self.momentum or 0
        mean, variance = (
            (None, None) if self.training and not self.track_running_stats else (self.running_mean, self.running_var)
        )
        result = self._function(
            x, mean, variance, self.weight, self.bias, self.training or mean is None, momentum, self.eps
        )
        if counts:
            self.num_batches_tracked.add_(1)
        return result


class _FusedBatchNorm(_BatchNorm):
    _counts_batches = False

    def forward(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        if self.momentum is None:
            raise OptionError(f"{type(self).__name__} does not count batches, so it needs a momentum.")
        return (super().forward(x) if addend is None else super().forward(x) + addend).relu()


class _InstanceNorm(_ChannelNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: DeviceLike | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        self._check(x)
        if x.ndim == self._ndims[0]:
            return self.forward(x[None])[0]
        measures = self.training or not self.track_running_stats
        return functional.instance_norm(
            x, self.running_mean, self.running_var, self.weight, self.bias, measures, self.momentum or 0, self.eps
        )


class BatchNorm1d(_BatchNorm):
    """Standardises each channel of signals `(batch, channels, width)` over the batch."""

    _ndims = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Standardises each channel of images `(batch, channels, height, width)` over the batch."""

    _ndims = (4,)


class BatchNorm3d(_BatchNorm):
    """Standardises each channel of volumes `(batch, channels, depth, height, width)` over the batch."""

    _ndims = (5,)


class FusedBatchNorm1d(_FusedBatchNorm):
    """Computes `relu(batch_norm(x) + addend)` for signals `(batch, channels, width)`."""

    _ndims = (2, 3)


class FusedBatchNorm2d(_FusedBatchNorm):
    """Computes `relu(batch_norm(x) + addend)` for images `(batch, channels, height, width)`."""

    _ndims = (4,)


class FusedBatchNorm3d(_FusedBatchNorm):
    """Computes `relu(batch_norm(x) + addend)` for volumes `(batch, channels, depth, height, width)`."""

    _ndims = (5,)


class InstanceNorm1d(_InstanceNorm):
    """Standardises each channel of each of the signals `(batch, channels, width)`."""

    _ndims = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """Standardises each channel of each of the images `(batch, channels, height, width)`."""

    _ndims = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """Standardises each channel of each of the volumes `(batch, channels, depth, height, width)`."""

    _ndims = (4, 5)


class GroupNorm(_Affine):
    """Standardises each group of channels in each sample."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        if num_groups < 1 or num_channels % num_groups:
            raise OptionError(f"GroupNorm: {num_channels} channels do not make {num_groups} groups.")
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine
        self._make_affine(affine, num_channels, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return functional.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class LayerNorm(_Affine):
    """Standardises over the last dimensions, which have `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: Ints,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        device: DeviceLike | None = None,
        dtype: DType = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.normalized_shape, self.eps, self.elementwise_affine = listed(normalized_shape), eps, elementwise_affine
        self._make_affine(elementwise_affine, normalized_shape, device, dtype)
        if not bias:
            self.register_parameter("bias", None)

    def forward(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Affine):
    """Divides by the root mean square over the last dimensions, which have `normalized_shape`. No `eps` is 1e-5."""

    def __init__(
        self,
        normalized_shape: Ints,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.normalized_shape, self.eps, self.elementwise_affine = listed(normalized_shape), eps, elementwise_affine
        self._make_affine(elementwise_affine, normalized_shape, device, dtype)
        self.register_parameter("bias", None)

    def forward(self, x: Tensor) -> Tensor:
        return functional.rms_norm(x, self.normalized_shape, self.weight, 1e-5 if self.eps is None else self.eps)


class RMSLayerNorm(RMSNorm):
    """`RMSNorm` over the last dimension."""

    def __init__(self, hidden_size: int, eps: float = 1e-6) -> None:
        super().__init__(hidden_size, eps)
        self.hidden_size = hidden_size


class SyncBatchNorm(_BatchNorm):
    """Batch normalisation that measures the rows of all ranks. In training, all must call it."""

    _ndims = (2, 3, 4, 5)
    _function = staticmethod(batch_norm_over_ranks)

    @classmethod
    def convert_sync_batchnorm(cls, module: Module) -> Module:
        """Return the module with this layer in the place of each batch normalisation, on the same tensors."""
        if isinstance(module, BatchNorm1d | BatchNorm2d | BatchNorm3d):
            synced = cls(module.num_features, module.eps, module.momentum, module.affine, module.track_running_stats)
            for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
                setattr(synced, name, getattr(module, name))
            return synced.train(module.training)
        for name, child in list(module.named_children()):
            module.add_module(name, cls.convert_sync_batchnorm(child))
        return module
