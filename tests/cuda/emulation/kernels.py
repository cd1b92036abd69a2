"""The real `.cu` sources, built by the host's C++ compiler and run on fibers."""

import ctypes
import functools
import hashlib
import itertools
import os
import re
import subprocess
import threading
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
BUILT = HERE.parents[2] / "build" / "emulation"
OUTCOMES = [None, "touched memory outside its arrays", "made a misaligned access", "left some threads at a barrier"]
ELEMENTS = {
    "i64": "int64", "int": "int32", "u32": "uint32", "u8": "uint8", "bool": "bool", "unsigned short": "uint16",
    "float": "float32", "double": "float64", "Entry": "int64",
}  # fmt: skip
CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")  # what CuPy adds to a module's own
_one_at_a_time, seeds = threading.Lock(), itertools.count(1)


class KernelFault(AssertionError):
    pass


def _build(source, *flags):
    name = hashlib.sha256(repr((source, flags)).encode()).hexdigest()[:24]
    library, draft = BUILT / f"{name}.so", BUILT / f"{name}.{os.getpid()}.{threading.get_ident()}"
    if not library.exists():
        BUILT.mkdir(parents=True, exist_ok=True)
        compiler = os.environ.get("CXX", "g++")
        options = ["-std=c++17", "-O1", "-fPIC", "-fno-strict-aliasing", "-ffp-contract=off", *flags]
        subprocess.run([compiler, *options, "-xc++", "-c", "-", "-o", f"{draft}.o"], input=source.encode(), check=True)
        # Linked without the sanitizers, so that their calls reach the hooks in our runtime.
        subprocess.run([compiler, "-shared", "-Wl,-Bsymbolic", f"{draft}.o", "-o", draft], check=True)
        os.remove(f"{draft}.o")
        draft.replace(library)
    return library


@functools.cache
def _runtime():
    return ctypes.CDLL(_build((HERE / "runtime.cpp").read_text(), "-O2", "-fcf-protection=none"), os.RTLD_GLOBAL)


class Module:
    def __init__(self, code, options):
        declared = re.findall(r'extern "C" __global__ void (\w+)\(([^)]*)\)', code)
        real = next((option[7:] for option in options if option.startswith("-DREAL=")), "float")
        self._elements = {**ELEMENTS, "real": ELEMENTS[real]}
        # A GPU flushes only float32, but the host's switch is for both widths. So kernels on float64 go without it.
        self._flushes = "-ftz=true" in (*options, *CUPY_OPTIONS) and real == "float"
        self._parameters = {name: [" ".join(part.split()) for part in listed.split(",")] for name, listed in declared}
        entries = "".join(
            f'extern "C" void enter_{name}(const long long* words) {{ call({name}, words); }}\n' for name, _ in declared
        )
        bounds = 'extern "C" char __ehdr_start, _end;\nextern "C" { const void* own[] = {&__ehdr_start, &_end}; }\n'
        source = (
            (HERE / "device.h").read_text() + "#define __global__ __attribute__((noinline))\n" + code + entries + bounds
        )
        macros = [option for option in options if option.startswith("-D")]
        _runtime()
        # With unique symbols, two builds of one source would share an inline function's shared memory.
        self._library = ctypes.CDLL(_build(source, "-fsanitize=thread,alignment", "-fno-gnu-unique", *macros))
        self._own = list((ctypes.c_uint64 * 2).in_dll(self._library, "own"))  # its constants and shared memory

    def _word(self, parameter, value):
        """Check an argument against its declaration, as a real launch does not."""
        if not isinstance(value, np.ndarray):
            assert type(value) is np.int64 and (value == 0 if "*" in parameter else parameter.startswith("i64 ")), (
                parameter
            )
            return int(value)
        assert "*" in parameter and value.flags.c_contiguous, parameter
        assert value.dtype == self._elements[parameter.split("*")[0].removeprefix("const ")], (parameter, value.dtype)
        return value.ctypes.data

    def launch(self, name, blocks, threads, args):
        assert 0 < blocks < 2**31 and 0 < threads <= 1024
        words = np.array(list(itertools.starmap(self._word, zip(self._parameters[name], args, strict=True))), np.int64)
        arrays = [value for value in args if isinstance(value, np.ndarray)]
        allowed = np.array([*((a.ctypes.data, a.ctypes.data + a.nbytes) for a in arrays), self._own], np.uint64)
        with _one_at_a_time:
            outcome = _runtime().emulated_launch(
                getattr(self._library, f"enter_{name}"), blocks, threads, ctypes.c_void_p(words.ctypes.data),
                ctypes.c_void_p(allowed.ctypes.data), len(allowed), ctypes.c_uint64(next(seeds) * 2654435761),
                self._flushes,
            )  # fmt: skip
        if outcome:
            raise KernelFault(f"{name} {OUTCOMES[outcome]}")
