"""OneFlow's older experimental calls."""

from .custom_op import CustomOpModule
from .operators import (
    dynamic_binary_concat,
    dynamic_binary_split,
    eager_assign_121,
    enable_typing_check,
    get_interface_blob_value,
    indexed_slices_reduce_sum,
    logical_slice,
    logical_slice_assign,
    set_interface_blob_value,
    square_sum,
    ssp_variable_proxy,
    unique_with_counts,
)

__all__ = [
    "CustomOpModule", "custom_op_module", "dynamic_binary_concat", "dynamic_binary_split", "eager_assign_121",
    "enable_typing_check", "get_interface_blob_value", "indexed_slices_reduce_sum", "logical_slice",
    "logical_slice_assign", "set_interface_blob_value", "square_sum", "ssp_variable_proxy", "unique_with_counts",
]  # fmt: skip

custom_op_module = CustomOpModule
