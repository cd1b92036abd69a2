"""Common layers, forward and backward, beside PyTorch's. Also the time that an import takes."""

import argparse
import functools
import importlib
import statistics
import subprocess
import sys
import time

import numpy as np

from .harness import STEPS, WARM_UP, contest, median_ms, print_header, print_row

IMAGES = (32, 64, 28, 28)
# The module, its arguments, and the shape of its input.
LAYERS = [
    ("Linear", (512, 512), (1024, 512)),
    ("Conv1d", (64, 64, 3), (64, 64, 128)),
    ("Conv2d", (64, 64, 3, 1, 1), IMAGES),
    ("Conv2d", (3, 64, 7, 2, 3), (16, 3, 112, 112)),
    ("Conv2d", (64, 128, 1), IMAGES),
    ("Conv2d", (64, 64, 3, 1, 1, 1, 64), IMAGES),
    ("MaxPool2d", (2,), IMAGES),
    ("MaxPool2d", (3, 2, 1), IMAGES),
    ("AvgPool2d", (2,), IMAGES),
    ("AvgPool2d", (3, 1, 1), IMAGES),
    ("AdaptiveAvgPool2d", (1,), IMAGES),
    ("BatchNorm1d", (512,), (4096, 512)),
    ("BatchNorm2d", (64,), IMAGES),
    ("GroupNorm", (8, 64), IMAGES),
    ("LayerNorm", (512,), (4096, 512)),
    ("LSTM", (128, 256), (50, 64, 128)),
    ("LSTM", (32, 64), (50, 32, 32)),
    ("Softmax", (1,), (1024, 1000)),
    ("CrossEntropyLoss", (), (1024, 1000)),
]


def timed(library_name, folder, name, arguments, shape):
    """Return the time of both passes, and the start of the input's gradient."""
    library, random = importlib.import_module(library_name), np.random.default_rng(0)
    layer = getattr(library.nn, name)(*arguments)
    for parameter in layer.parameters():
        parameter.data.copy_(library.tensor(random.uniform(-0.1, 0.1, parameter.shape)))
    x = library.tensor(random.standard_normal(shape, np.float32), requires_grad=True)
    classes = [library.tensor(random.integers(shape[1], size=shape[0]))] if name.endswith("Loss") else []

    def forward():
        result = layer(x, *classes)
        return result[0] if isinstance(result, tuple) else result

    gradient = library.tensor(random.standard_normal(forward().shape, np.float32))

    def step(_):
        x.grad = None
        layer.zero_grad(set_to_none=True)
        forward().backward(gradient)

    return median_ms(step, range(WARM_UP + STEPS)), x.grad.numpy().ravel()[:1000]


def import_seconds():
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import one_embedding"], check=True)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="a part of the layers' names")
    options = parser.parse_args()
    contenders = {name: functools.partial(timed, name) for name in ("one_embedding", "torch")}
    same_gradient = functools.partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-4)
    print_header("ms, forward and backward", "input", "one-embedding", "PyTorch", "times PyTorch's time")
    for name, arguments, shape in LAYERS:
        if options.only in name:
            own, peer = contest(contenders, (name, arguments, shape), options.rounds, same_gradient).values()
            print_row(f"`{name}({', '.join(map(str, arguments))})`", " x ".join(map(str, shape)), own, peer, own / peer)
    print(f"\nStarting Python and importing takes {statistics.median(import_seconds() for _ in range(9)):.2f} s.")


if __name__ == "__main__":
    main()
