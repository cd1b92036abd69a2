"""Running forward and backward passes as CUDA graphs, where that gives the same result."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ..._tensor import Tensor
from ...core.base import map_tensors, tensors_in
from ...kernels.arrays import cupy
from ...kernels.capture import NotReplayable, Recording
from ...kernels.determinism import are_deterministic_algorithms_enabled

_MOST_RECORDINGS = 4  # each holds the memory of a whole pass
_log = logging.getLogger("one_embedding")
Pass: TypeAlias = Callable[[Any], Any]  # from any nesting of tensors to another


def _layout(value: Any) -> Any:
    """Return all that a recording depends on in its arguments, in a form that can be compared."""
    if isinstance(value, dict):
        return [(key, _layout(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [_layout(item) for item in value]
    if isinstance(value, Tensor):
        return (value.shape, value.dtype, value.device, value._layout)
    if value is None or isinstance(value, int | float | str):
        return type(value), value
    raise NotReplayable(f"takes a {type(value).__name__}, which may change")


class _Recorded:
    def __init__(self, run: Pass, arguments: Any, is_whole_step: bool) -> None:
        fixed = map_tensors(Tensor.clone, arguments)
        self._inputs = tensors_in(fixed)
        self._recording = Recording(cupy(), [x._array for x in self._inputs if not x.is_cuda], is_whole_step)
        with self._recording.recording():
            self._outputs = run(fixed)

    def __call__(self, arguments: Any) -> Any:
        for fixed, given in zip(self._inputs, tensors_in(arguments), strict=True):
            fixed.copy_(given)
        self._recording.replay()
        return map_tensors(Tensor.clone, self._outputs)


class Replays:
    """Runs a pass as it is the first time, which compiles its kernels, and records it when its shapes come again."""

    def __init__(self, is_whole_step: bool = False) -> None:
        """`kernels/capture.py` says what the owner of a whole step promises."""
        self._is_whole_step = is_whole_step
        self._seen: deque[Any] = deque(maxlen=4 * _MOST_RECORDINGS)
        self._recorded: list[tuple[Any, _Recorded]] = []
        self._state: list[object] = []
        self.obstacle: str | None = None
        self.count = 0

    def forget(self) -> None:
        """Let go of the recordings, and of the arrays that they read."""
        self._state, self._recorded = [], []
        self._seen.clear()

    def run(
        self, run: Pass, arguments: Any, state: Sequence[Tensor], settings: Any, places: Sequence[object] = ()
    ) -> Any:
        """Return `run(arguments)`. It may read the tensors in `state`, and depend on `settings`.

        It is recorded anew when a tensor has other memory, or one of `places` is another object.
        """
        if self.obstacle is not None or not any(tensor.is_cuda for tensor in state):
            return run(arguments)
        current = [*(tensor._array for tensor in state), *places, are_deterministic_algorithms_enabled()]
        if list(map(id, current)) != list(map(id, self._state)):
            self.forget()
            self._state = current
        try:
            recorded = self._recording_for(run, arguments, (_layout(arguments), settings))
        except Exception as error:  # a mistake in `build` is raised again by the plain run
            self.obstacle, recorded = str(error), None
            self.forget()
            _log.info("A pass runs without CUDA graphs: %s", error)
        self.count += recorded is not None
        return (recorded or run)(arguments)

    def _recording_for(self, run: Pass, arguments: Any, key: Any) -> _Recorded | None:
        for known, recorded in self._recorded:
            if known == key:
                return recorded
        if key not in self._seen or len(self._recorded) == _MOST_RECORDINGS:
            self._seen.append(key)
            return None
        self._recorded.append((key, _Recorded(run, arguments, self._is_whole_step)))
        return self._recorded[-1][1]
