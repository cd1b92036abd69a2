"""Recording a GPU's work once, as CUDA graphs, and replaying it.

Nothing runs during a recording, so one that fails has changed nothing on the device. Work that a CUDA graph cannot hold
stays as calls between the graphs, on buffers of fixed address: table lookups and their gradients, copies to and from
the host, and products of integers or complex numbers, since CuPy refuses cuBLAS on a capturing stream.

A recording of a whole step holds more: the reads of tables in device memory, and dropout. Its owner promises to record
again when a table moves, to step the tables between replays, and not to seed a generator in the recorded code.
"""

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

_MOST_DRAWS = 256


class NotReplayable(Exception):
    """The work depends on the host, so a replay could give another result."""


class Recording:
    def __init__(self, cupy: Any, host_inputs: Sequence[np.ndarray], is_whole_step: bool = False) -> None:
        self.is_whole_step = is_whole_step
        self._cupy, self._host_buffers = cupy, list(host_inputs)
        self._pool = cupy.cuda.MemoryPool()  # of its own, so that no other array gets the addresses in the graphs
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._outer_stream, self._outer_allocator = cupy.cuda.get_current_stream(), cupy.cuda.get_allocator()
        self._kept: dict[Hashable, Any] = {}
        self._steps: list[Callable[[], object]] = []
        self._draws: list[Callable[[], int]] = []
        self._last_steps: list[Callable[[], object]] = []
        self._made: set[int] = set()
        self._borrowed: list[Any] = []
        self.obstacle: str | None = None

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        with self._stream, self._cupy.cuda.using_allocator(self._pool.malloc):
            self._stream.begin_capture()
            state.recording = self
            try:
                yield
            finally:
                state.recording = None
                self._steps.append(self._stream.end_capture().launch)
        if self.obstacle:  # the recorded code may have caught the exception
            raise NotReplayable(self.obstacle)

    def between_graphs(self, step: Callable[[], object]) -> None:
        """Have every replay call `step` at this point. It must keep alive the arrays that it uses."""
        self._steps += [self._stream.end_capture().launch, step]
        self._stream.begin_capture()

    def after_graphs(self, step: Callable[[], object]) -> None:
        """Have every replay end by calling `step`, which costs no further graph."""
        self._last_steps.append(step)

    def drawn(self, draw: Callable[[], int]) -> Any:
        """Return a device's array of one int64, for which every replay begins by calling `draw`."""
        if len(self._draws) == _MOST_DRAWS:
            refuse(f"draws more than {_MOST_DRAWS} random numbers")
        self._draws.append(draw)
        return self.kept("draws", lambda: self._cupy.empty(_MOST_DRAWS, np.int64))[len(self._draws) - 1 :][:1]

    def kept(self, name: Hashable, make: Callable[[], Any]) -> Any:
        """Return an array that is made once, now, and lasts as long as the graphs.

        It is not from the recording's pool, where earlier work of each replay could overwrite it.
        """
        if name not in self._kept:
            with self._outer_stream, self._cupy.cuda.using_allocator(self._outer_allocator):
                self._kept[name] = make()
        return self._kept[name]

    def upload(self, array: np.ndarray) -> Any:
        self.check(array)
        out = self._cupy.empty(array.shape, array.dtype)
        self.between_graphs(lambda: self._cupy.copyto(out, self._cupy.asarray(array)))
        return out

    def download(self, array: Any, read: Callable[[Any], np.ndarray]) -> np.ndarray:
        out = np.empty(array.shape, array.dtype)
        self._host_buffers.append(out)
        self.between_graphs(lambda: np.copyto(out, read(array)))
        return out

    def check(self, array: Any) -> None:
        """Host arrays may only be views of the buffers that a replay refills."""
        self._made.add(id(array))
        if isinstance(array, np.ndarray) and not any(np.may_share_memory(array, own) for own in self._host_buffers):
            refuse("computes on the CPU")

    def borrow(self, array: Any) -> None:
        """Keep alive an array from outside, whose address the graphs hold."""
        if id(array) not in self._made:
            self._borrowed.append(array)

    def replay(self) -> None:
        if self._draws:
            numbers = np.array([draw() for draw in self._draws], np.int64)
            self._cupy.copyto(self._kept["draws"][: len(numbers)], self._cupy.asarray(numbers))
        for step in (*self._steps, *self._last_steps):
            step()


class _State(threading.local):
    recording: Recording | None = None


state = _State()


def refuse(reason: str) -> None:
    """End this thread's recording, if there is one."""
    if state.recording is not None:
        state.recording.obstacle = reason
        raise NotReplayable(reason)


def after_every_replay(step: Callable[[], object]) -> None:
    """Like `on_every_replay`, for a step that the recorded work does not depend on."""
    if state.recording is None:
        step()
    else:
        state.recording.after_graphs(step)


def on_every_replay(step: Callable[[], object]) -> None:
    """Call `step` now or, during a recording, whenever that is replayed."""
    if state.recording is None:
        step()
    else:
        state.recording.between_graphs(step)
