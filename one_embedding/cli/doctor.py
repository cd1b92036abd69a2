"""The `doctor` command."""

import math
import platform
from pathlib import Path
from typing import Any

from ..version import __version__
from .output import AsJson, show

_LIBRARIES = (
    "numpy",
    "numba",
    "scipy",
    "pyarrow",
    "safetensors",
    "xxhash",
    "lmdb",
    "rocksdict",
    "mpi4py",
    "cupy-cuda12x",
    "cupy-cuda13x",
)
_NVIDIA_DRIVER = Path("/dev/nvidiactl")


def _version(package: str) -> str | None:
    import importlib.metadata

    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _devices() -> dict[str, Any]:
    import llvmlite.binding
    import threadpoolctl

    from ..kernels import arrays, threads

    blas = [f"{pool['internal_api']} ({pool.get('architecture')})" for pool in threadpoolctl.threadpool_info()]
    cpu = {"kind": llvmlite.binding.get_host_cpu_name(), "threads": threads.get_num_threads(), "blas": blas}
    return {"cpu": cpu, "gpus": arrays.gpu_count(), "cuda": _cuda()}


def _cuda() -> dict[str, Any]:
    """Compile and run one of our kernels, which shows that CuPy, NVRTC and the driver agree."""
    from .. import cuda, nn, zeros

    try:
        logits = zeros(1, device="cuda")
        loss = nn.functional.binary_cross_entropy_with_logits(logits, logits).item()
    except Exception as error:  # CuPy's failures to find its libraries have no common class
        return {"works": False, "problem": str(error)}
    return {"works": math.isclose(loss, math.log(2), rel_tol=1e-6), "name": cuda.get_device_name()}


def _kernels() -> dict[str, Any]:
    """Run a kernel, which shows that the compiler works, and look at the cache that it went to."""
    import xxhash

    from ..embedding.keys import hash_keys
    from ..kernels import backend

    expected = xxhash.xxh64_intdigest(b"value", xxhash.xxh64_intdigest(b"feature"))
    works = int(hash_keys("feature", ["value"])[0]) % 2**64 == expected
    compiled: Any = backend("cpu").hash_texts  # Numba's wrapper, which knows its cache
    if (cache := compiled.stats.cache_path) is None:
        problem = "No folder can be written, so every run compiles afresh. Name one in NUMBA_CACHE_DIR."
        return {"work": works, "cache": None, "cached": 0, "problem": problem}
    return {"work": works, "cache": cache, "cached": len(list(Path(cache).glob("*.nbc")))}


def doctor(as_json: AsJson = False) -> None:
    """Show the devices, libraries and kernel cache that this installation uses, and fail if one is broken."""
    kernels = _kernels()
    libraries = {name: _version(name) for name in _LIBRARIES}
    versions = {"version": __version__, "python": platform.python_version()}
    devices = _devices()
    show({**versions, "devices": devices, "libraries": libraries, "kernels": kernels}, as_json)
    if not kernels["work"]:
        raise OSError(f"A kernel gave a wrong result. Delete {kernels['cache']}, and reinstall numba.")
    # A machine that lacks either a driver or CuPy is not meant to use a GPU.
    has_cupy = libraries["cupy-cuda12x"] or libraries["cupy-cuda13x"]
    if not devices["cuda"]["works"] and (devices["gpus"] or (has_cupy and _NVIDIA_DRIVER.exists())):
        raise OSError(f"CUDA does not work: {devices['cuda'].get('problem', 'a kernel gave a wrong result.')}")
