"""Whether operators record their gradients. Each thread has its own setting."""

import functools
import inspect
import threading
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

__all__ = ["enable_grad", "inference_mode", "is_grad_enabled", "no_grad", "set_grad_enabled"]
F = TypeVar("F", bound=Callable[..., Any])


class _State(threading.local):
    enabled = True


_state = _State()


def is_grad_enabled() -> bool:
    """Say whether operators are being recorded for `backward`."""
    return _state.enabled


class GradMode:
    """Sets recording inside a `with` block or a decorated function."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._outer: list[bool] = []

    def __enter__(self) -> None:
        self._outer.append(_state.enabled)
        _state.enabled = self._enabled

    def __exit__(self, *error: object) -> None:
        _state.enabled = self._outer.pop()

    def __call__(self, function: F) -> F:
        def call(*args: Any, **kwargs: Any) -> Any:
            with GradMode(self._enabled):
                return function(*args, **kwargs)

        def iterate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            steps, reply = function(*args, **kwargs), None
            while True:
                try:
                    with GradMode(self._enabled):
                        value = steps.send(reply)
                except StopIteration as end:
                    return end.value
                reply = yield value

        return cast(F, functools.wraps(function)(iterate if inspect.isgeneratorfunction(function) else call))


class no_grad(GradMode):
    """Stop recording, inside a `with` block or a decorated function."""

    def __init__(self) -> None:
        super().__init__(False)


class enable_grad(GradMode):
    """Record again, inside a `with` block or a decorated function."""

    def __init__(self) -> None:
        super().__init__(True)


class set_grad_enabled(GradMode):
    """Turn recording on or off: from now on when called alone, or inside a `with` block or a decorated function."""

    def __init__(self, is_train: bool = True) -> None:
        super().__init__(bool(is_train))
        super().__enter__()

    def __enter__(self) -> None:
        """The constructor has set the mode already."""

    def __call__(self, function: F) -> F:
        self.__exit__()
        return super().__call__(function)


class inference_mode(GradMode):
    """`no_grad` if `mode` is true, and `enable_grad` otherwise."""

    def __init__(self, mode: bool = True) -> None:
        super().__init__(not mode)
