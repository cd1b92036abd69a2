"""Operators from a user's own files."""

import functools
import importlib.util
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..._io.files import PathLike
from ..._tensor import Tensor
from ...autograd import Function
from ...core.grad_mode import is_grad_enabled
from ...kernels.arrays import cupy
from ...ops.boundary import ShapeError
from ...ops.common import check_alike, checked, packed
from ...ops.creation import tensor

_BLOCK = 256


def _needs_headers(part: str) -> NotImplementedError:
    return NotImplementedError(
        f"CustomOpModule: {part} needs OneFlow's C++ headers, which this package does not have. "
        "Write the operator for py_kernel(), or as plain CUDA C++ for gpu_kernel()."
    )


class CustomOpModule:
    """An operator in the folder `module_path`. Select its parts, call `build_load()`, and then call it with tensors.

    - `py_kernel()`: `<name>_py_kernel.py` defines `forward(inputs)`, which returns an array or a tuple of them, and may
      define `backward((*outputs, *their gradients))`, which returns the inputs' gradients. Arrays are NumPy's.
    - `gpu_kernel()`: `<name>_gpu_kernel.cu` has the same two as `extern "C" __global__` functions, for a GPU.
      Each gets pointers to what it reads, then to what it writes, then the `long long` number of elements, and one
      thread for each. There is one output, and all arrays have one shape and dtype.
    - `py_api()`: `<name>_py_api.py` becomes the attribute `api`, and sees this operator as `op`.
    """

    def __init__(self, op_module_name: str, module_path: PathLike = "") -> None:
        self.op_module_name, self.module_path = op_module_name, Path(module_path)
        self.api: Any = None
        self._files: dict[str, Path] = {}
        self._python: Any = None
        self._cuda: Any = None

    def _select(self, part: str, ending: str) -> Self:
        path = self.module_path / f"{self.op_module_name}_{part}.{ending}"
        if not path.is_file():
            raise FileNotFoundError(f"CustomOpModule: {part}() needs the file {path}.")
        self._files[part] = path
        return self

    def py_api(self) -> Self:
        """Select the Python functions that wrap the operator."""
        return self._select("py_api", "py")

    def py_kernel(self) -> Self:
        """Select the kernel in Python."""
        return self._select("py_kernel", "py")

    def gpu_kernel(self) -> Self:
        """Select the kernel in CUDA C++."""
        return self._select("gpu_kernel", "cu")

    def cpp_def(self) -> Self:
        """Refused: it needs OneFlow's C++ headers."""
        raise _needs_headers("cpp_def()")

    def cpp_kernel(self) -> Self:
        """Refused: it needs OneFlow's C++ headers."""
        raise _needs_headers("cpp_kernel()")

    def _imported(self, part: str) -> Any:
        if part not in self._files:
            return None
        spec: Any = importlib.util.spec_from_file_location(self._files[part].stem, self._files[part])
        module = importlib.util.module_from_spec(spec)
        vars(module)["op"] = self
        spec.loader.exec_module(module)
        return module

    def build_load(self) -> Self:
        """Load the selected parts. This runs the Python files."""
        if "gpu_kernel" in self._files:
            source = self._files["gpu_kernel"].read_text(encoding="utf-8-sig")
            if re.search(r'#\s*include\s*["<]oneflow/', source):
                raise _needs_headers(str(self._files["gpu_kernel"]))
            self._cuda = functools.cache(lambda: cupy().RawModule(code=source, options=("--std=c++17",)))
        self._python, self.api = self._imported("py_kernel"), self._imported("py_api")
        return self

    def _run(self, function: str, tensors: Sequence[Tensor], results: int) -> tuple[Tensor, ...]:
        first = tensors[0]
        if first.is_cuda and self._cuda is not None:
            check_alike(*tensors)
            if any(x.shape != first.shape for x in tensors):
                raise ShapeError(f"{self.op_module_name}: a CUDA kernel takes tensors of one shape.")
            outputs = tuple(first.new_empty(first.shape) for _ in range(results))
            arguments = *map(packed, (*tensors, *outputs)), np.int64(first.numel())
            self._cuda().get_function(function)((first.numel() // _BLOCK + 1,), (_BLOCK,), arguments)
            return outputs
        if not hasattr(self._python, function):
            raise RuntimeError(
                f"{self.op_module_name} has no {function} for {first.device}. Select a kernel, and call build_load()."
            )
        arrays = getattr(self._python, function)(tuple(x.numpy().copy() for x in tensors))
        return tuple(
            tensor(array, device=first.device) for array in (arrays if isinstance(arrays, tuple | list) else [arrays])
        )

    def __call__(self, *inputs: Tensor) -> Any:
        outputs = _Custom.apply(self, *map(checked, inputs))
        return outputs if len(outputs) > 1 else outputs[0]


class _Custom(Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, ...]:
        ctx.module, *tensors = inputs
        outputs = ctx.module._run("forward", tensors, 1)
        ctx.save_for_backward(*outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Tensor | None, ...]:
        if is_grad_enabled():
            raise RuntimeError(f"{ctx.module.op_module_name} has no second derivative.")
        return None, *ctx.module._run("backward", [*ctx.saved_tensors, *gradients], len(ctx.needs_input_grad) - 1)
