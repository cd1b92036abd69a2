import contextlib

import one_embedding as flow
from tests import support


@contextlib.contextmanager
def using(device):
    """Work on the GPU, or without one on the stand-in."""
    support.device = device
    with contextlib.ExitStack() as stack:
        if device == "cuda" and not flow.cuda.is_available():
            from tests.cuda.emulation import stand_in

            stack.enter_context(stand_in.installed())
        flow.use_deterministic_algorithms(True)
        yield
