"""Running a Graph's forward and backward passes as CUDA graphs, where that gives the same result."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ..._tensor import Tensor
from ...core.base import map_tensors, tensors_in
from ...kernels.arrays import Array, cupy
from ...kernels.capture import NotReplayable, Recording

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
    def __init__(self, run: Pass, arguments: Any) -> None:
        fixed = map_tensors(Tensor.clone, arguments)
        self._inputs = tensors_in(fixed)
        self._recording = Recording(cupy(), [x._array for x in self._inputs if not x.is_cuda])
        with self._recording.recording():
            self._outputs = run(fixed)

    def __call__(self, arguments: Any) -> Any:
        for fixed, given in zip(self._inputs, tensors_in(arguments), strict=True):
            fixed.copy_(given)
        self._recording.replay()
        return map_tensors(Tensor.clone, self._outputs)


class Replays:
    """Runs a pass as it is the first time, which compiles its kernels, and records it when its shapes come again."""

    def __init__(self) -> None:
        self._seen: deque[Any] = deque(maxlen=4 * _MOST_RECORDINGS)
        self._recorded: list[tuple[Any, _Recorded]] = []
        self._state: list[Array] = []
        self.obstacle: str | None = None
        self.count = 0

    def run(self, run: Pass, arguments: Any, state: Sequence[Tensor], settings: Any) -> Any:
        """Return `run(arguments)`. It may read the tensors in `state`, and depend on `settings`."""
        if self.obstacle is not None or not any(tensor.is_cuda for tensor in state):
            return run(arguments)
        if len(state) != len(self._state) or any(
            x._array is not array for x, array in zip(state, self._state, strict=True)
        ):
            self._state, self._recorded = [tensor._array for tensor in state], []
            self._seen.clear()
        try:
            recorded = self._recording_for(run, arguments, (_layout(arguments), settings))
        except Exception as error:  # a mistake in `build` is raised again by the plain run
            self.obstacle, self._recorded, recorded = str(error), [], None
            _log.info("This Graph runs without CUDA graphs: %s", error)
        self.count += recorded is not None
        return (recorded or run)(arguments)

    def _recording_for(self, run: Pass, arguments: Any, key: Any) -> _Recorded | None:
        for known, recorded in self._recorded:
            if known == key:
                return recorded
        if key not in self._seen or len(self._recorded) == _MOST_RECORDINGS:
            self._seen.append(key)
            return None
        self._recorded.append((key, _Recorded(run, arguments)))
        return self._recorded[-1][1]
