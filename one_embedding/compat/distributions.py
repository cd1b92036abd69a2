"""Distributions to draw from."""

from collections.abc import Sequence

from .._tensor import Tensor
from ..core.base import Size
from ..core.dtypes import finfo
from ..ops.shape import broadcast_shapes

__all__ = ["Categorical", "Distribution"]


class Distribution:
    """The base of distributions. One draw has the shape `batch_shape + event_shape`."""

    def __init__(
        self,
        batch_shape: Sequence[int] = Size(),
        event_shape: Sequence[int] = Size(),
        validate_args: bool | None = None,
    ) -> None:
        self.batch_shape, self.event_shape = Size(batch_shape), Size(event_shape)

    def sample(self, sample_shape: Sequence[int] = Size()) -> Tensor:
        """Return draws, with `sample_shape` before their own dimensions."""
        raise NotImplementedError(f"{type(self).__name__} does not define sample().")


class Categorical(Distribution):
    """Positions along the last dimension, in proportion to `probs` or to the exponentials of `logits`."""

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        given = logits if probs is None else probs
        if given is None or (probs is not None and logits is not None) or not given.ndim:
            raise ValueError("Categorical takes either probs or logits, with at least one dimension.")
        if probs is None:
            self.probs, self.logits = given.softmax(-1), given.log_softmax(-1)
        else:
            self.probs = given / given.sum(-1, keepdim=True)
            self.logits = self.probs.clamp(min=finfo(self.probs.dtype).eps).log()
        if validate_args is not False and not (self.probs >= 0).all():
            raise ValueError("Categorical: probabilities must be numbers that are not negative, with a positive sum.")
        super().__init__(given.shape[:-1])

    def sample(self, sample_shape: Sequence[int] = Size()) -> Tensor:
        """Return draws, with `sample_shape` before the batch's dimensions."""
        shape, rows = Size(sample_shape), self.probs.detach().reshape(-1, self.probs.shape[-1])
        return rows.multinomial(shape.numel(), replacement=True).T.reshape(shape + self.batch_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the logarithm of each position's probability."""
        shape = broadcast_shapes(value.shape, self.batch_shape)
        logits = self.logits.expand(shape + self.logits.shape[-1:])
        return logits.gather(-1, value.long().expand(shape).unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        """Return each distribution's entropy, in nats."""
        return -(self.probs * self.logits.clamp(min=finfo(self.logits.dtype).min)).sum(-1)
