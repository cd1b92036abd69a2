"""The settings of a whole Graph."""

import operator

from ...core import dtypes
from ...ops.common import one_of

__all__ = ["GraphConfig"]


class GraphConfig:
    """A Graph's `config`."""

    def __init__(self) -> None:
        self._product_type: dtypes.dtype | None = None
        self._micro_batches = 1
        self._least_sharded_size: int | None = None

    def enable_amp(self, mode: bool = True, *, dtype: dtypes.dtype = dtypes.float16) -> None:
        """Run products and table lookups in float16 or bfloat16. Weights, sums, losses and the outputs stay float32."""
        self._product_type = one_of("enable_amp: dtype", dtype, dtypes.float16, dtypes.bfloat16) if mode else None

    def set_gradient_accumulation_steps(self, value: int) -> None:
        """Cut a call's inputs into so many equal batches, step by their mean gradient, and join the outputs."""
        if operator.index(value) < 1:
            raise ValueError(f"set_gradient_accumulation_steps: expected at least 1, but got {value}.")
        self._micro_batches = value

    def enable_zero(
        self, mode: bool = True, *, stage: int = 2, shard_min_size: int = 1024, shard_restore_level: int = 1
    ) -> None:
        """Share out the optimizer's state of broadcast parameters with at least `shard_min_size` elements.

        Parameters and gradients stay whole, so `stage` and `shard_restore_level` are only hints.
        """
        one_of("enable_zero: stage", stage, 1, 2, 3)
        one_of("enable_zero: shard_restore_level", shard_restore_level, 0, 1, 2)
        if shard_min_size < 1:
            raise ValueError(f"enable_zero: shard_min_size must be positive, but got {shard_min_size}.")
        self._least_sharded_size = shard_min_size if mode else None

    def allow_fuse_model_update_ops(self, mode: bool = True) -> None:
        """Only a hint, which changes nothing: optimizer steps are always fused."""

    def allow_fuse_add_to_output(self, mode: bool = True) -> None:
        """Only a hint, which changes nothing: operators are not rewritten."""

    def allow_fuse_cast_scale(self, mode: bool = True) -> None:
        """Only a hint, which changes nothing: operators are not rewritten."""

    def enable_cudnn_conv_heuristic_search_algo(self, mode: bool = True) -> None:
        """Only a hint, which changes nothing: convolutions do not use cuDNN."""

    def enable_auto_parallel(self, mode: bool = True) -> None:
        """Only a hint, which changes nothing: tensors are spread as the program says."""

    def enable_auto_parallel_ignore_user_sbp_config(self, mode: bool = True) -> None:
        """Only a hint, which changes nothing."""

    def enable_auto_parallel_sbp_collector(self, mode: bool = True) -> None:
        """Only a hint, which changes nothing."""

    def enable_auto_parallel_trunk_algo(self, mode: bool = True) -> None:
        """Only a hint, which changes nothing."""

    def set_auto_parallel_computation_cost_ratio(self, ratio: float) -> None:
        """Only a hint, which changes nothing."""

    def set_auto_parallel_wait_time(self, cost: float) -> None:
        """Only a hint, which changes nothing."""

    def enable_compress_memory(self, mode: bool = True) -> None:
        """Only a hint, which changes nothing: memory is not planned ahead."""

    def enable_straighten_algorithm(self, mode: str = "MemoryFirst") -> None:
        """Only a hint, which changes nothing: operators run in the program's order."""
