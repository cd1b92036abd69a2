"""Preparing images. A batch is a tensor `(batch, height, width, channels)`, or a list of images of any sizes."""

import io
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from .._tensor import Tensor
from ..core import dtypes
from ..ops.boundary import ShapeError
from ..ops.common import Ints, check_ndim, constant, one_of, per_dimension
from ..ops.creation import DType, tensor
from ..ops.joining import stack
from ..ops.layers.padding import pad
from ..ops.layers.resizing import interpolate
from ..store.errors import OptionError
from .modules.layer import Layer

__all__ = ["Resize", "batch_align", "decode", "flip", "normalize"]

Images: TypeAlias = Tensor | Sequence[Tensor]
_MODES = {"nearest_neighbor": "nearest", "bilinear": "bilinear", "bicubic": "bicubic", "area": "area"}
_OLDER_MODES = {"NN": "nearest_neighbor", "Linear": "bilinear", "Cubic": "bicubic"}


def _each(images: Images, change: Callable[..., Tensor], *others: Iterable[Any]) -> Images:
    for image in images:
        check_ndim(image, 3)
    changed = [change(*arguments) for arguments in zip(images, *others, strict=True)]
    return stack(changed) if isinstance(images, Tensor) else changed


class decode(Layer):
    """Decodes a list of encoded images, as bytes or uint8 tensors, into a list of "BGR", "RGB" or "GRAY" images."""

    def __init__(self, dtype: dtypes.dtype = dtypes.uint8, color_space: str = "BGR") -> None:
        super().__init__()
        self.dtype, self.color_space = dtype, one_of("color_space", color_space, "BGR", "RGB", "GRAY")

    def forward(self, input: Iterable[Tensor | bytes]) -> list[Tensor]:
        return [self._decoded(one.numpy().tobytes() if isinstance(one, Tensor) else one) for one in input]

    def _decoded(self, encoded: bytes) -> Tensor:
        import PIL.Image

        image = PIL.Image.open(io.BytesIO(encoded)).convert("L" if self.color_space == "GRAY" else "RGB")
        pixels = np.atleast_3d(np.asarray(image))
        return tensor(pixels[..., ::-1] if self.color_space == "BGR" else pixels, dtype=self.dtype)


class flip(Layer):
    """Mirrors each image by its code: 0 not at all, 1 left to right, 2 top to bottom, and 3 both ways."""

    def forward(self, input: Images, flip_code: Tensor | int) -> Images:
        codes = flip_code.tolist() if isinstance(flip_code, Tensor) else [flip_code] * len(input)
        return _each(
            input,
            lambda image, code: image.flip([(), (1,), (0,), (0, 1)][one_of("flip_code", code, 0, 1, 2, 3)]),
            codes,
        )


class normalize(Layer):
    """Computes `(image - mean) / std` for each channel, in float32."""

    def __init__(self, std: Sequence[float], mean: Sequence[float]) -> None:
        super().__init__()
        self.std, self.mean = std, mean

    def forward(self, input: Images) -> Images:
        return _each(
            input,
            lambda x: (x.float() - constant(self.mean, x, dtypes.float32)) / constant(self.std, x, dtypes.float32),
        )


class batch_align(Layer):
    """Pads images with zeros, below and to the right, to `shape` rounded up to multiples of `alignment`."""

    def __init__(self, shape: Sequence[int], dtype: dtypes.dtype, alignment: int) -> None:
        super().__init__()
        if len(shape) != 3 or alignment < 1:
            raise OptionError(
                f"batch_align: expected three sizes and a positive alignment, but got {shape} and {alignment}."
            )
        self.shape, self.dtype, self.alignment = tuple(shape), dtype, alignment

    def forward(self, input: Images) -> Tensor:
        height, width = (-(-size // self.alignment) * self.alignment for size in self.shape[:2])
        for image in input:
            if image.shape[2:] != self.shape[2:] or image.shape[0] > height or image.shape[1] > width:
                raise ShapeError(f"batch_align: an image of shape {tuple(image.shape)} does not fit {self.shape}.")
        return stack([pad(x.to(self.dtype), (0, 0, 0, width - x.shape[1], 0, height - x.shape[0])) for x in input])


class Resize(Layer):
    """Resizes images to `target_size`: `(width, height)`, or with `keep_aspect_ratio` the length of `resize_side`.

    `min_size` and `max_size` then bound the other side. The result is the images, their scales `(x, y)`, and with
    `keep_aspect_ratio` their new `(width, height)`. "auto" interpolates by area to shrink, and bilinearly to grow. The
    last five arguments are older spellings, and `name` is only a label.
    """

    def __init__(
        self,
        target_size: Ints | None = None,
        min_size: int | None = None,
        max_size: int | None = None,
        keep_aspect_ratio: bool = False,
        resize_side: str = "shorter",
        channels: int = 3,
        dtype: DType = None,
        interpolation_type: str = "auto",
        name: str | None = None,
        color_space: str | None = None,
        interp_type: str | None = None,
        resize_shorter: int = 0,
        resize_x: int = 0,
        resize_y: int = 0,
    ) -> None:
        super().__init__()
        if color_space is not None:
            channels = 1 if one_of("color_space", color_space.upper(), "RGB", "BGR", "GRAY") == "GRAY" else 3
        if interp_type is not None:
            interpolation_type = _OLDER_MODES[one_of("interp_type", interp_type, *_OLDER_MODES)]
        if resize_x or resize_y:
            target_size, keep_aspect_ratio = (resize_x, resize_y), False
        elif resize_shorter:
            target_size, keep_aspect_ratio, resize_side = resize_shorter, True, "shorter"
        if target_size is None or ((min_size or max_size) and not keep_aspect_ratio):
            raise OptionError("Resize: give a target_size, and min_size or max_size only with keep_aspect_ratio.")
        self.target_size = per_dimension("target_size", target_size, 1 if keep_aspect_ratio else 2, 1)
        self.min_size, self.max_size, self.keep_aspect_ratio = min_size, max_size, keep_aspect_ratio
        self.resize_side = one_of("resize_side", resize_side, "shorter", "longer")
        self.interpolation_type = one_of("interpolation_type", interpolation_type, "auto", *_MODES)
        self.channels, self.dtype, self.name = channels, dtype or dtypes.uint8, name

    def _new_size(self, size: np.ndarray) -> np.ndarray:
        if not self.keep_aspect_ratio:
            return np.array(self.target_size)
        scale = self.target_size[0] / (size.min() if self.resize_side == "shorter" else size.max())
        scale = min(max(scale, (self.min_size or 0) / size.min()), (self.max_size or math.inf) / size.max())
        return (size * scale).round().astype(int).clip(1)

    def _resized(self, image: Tensor, size: np.ndarray) -> Tensor:
        if image.shape[2] != self.channels:
            raise ShapeError(f"Resize: expected {self.channels} channels, but got the shape {tuple(image.shape)}.")
        mode = _MODES.get(self.interpolation_type, "area" if size.prod() < image.shape[:2].numel() else "bilinear")
        result = interpolate(image.float().movedim(2, 0)[None], size[::-1].tolist(), mode=mode)[0].movedim(0, 2)
        if not self.dtype.is_floating_point:
            result = result.round().clamp(dtypes.iinfo(self.dtype).min, dtypes.iinfo(self.dtype).max)
        return result.to(self.dtype).contiguous()

    def forward(self, input: Images) -> tuple[Images, Tensor, Tensor | None]:
        before = np.array([image.shape[1::-1] for image in input])
        after = np.array(list(map(self._new_size, before)))
        images, scales = _each(input, self._resized, after), tensor(after / before, dtype=dtypes.float32)
        return (
            (images, scales, tensor(after, dtype=dtypes.int32))
            if self.keep_aspect_ratio
            else (stack(list(images)), scales, None)
        )
