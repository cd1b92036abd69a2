"""Streams and events that run everything at once, but notice what a GPU could have run in the wrong order."""

import contextlib
import threading
from collections import Counter

_lock = threading.RLock()
_finished = Counter()  # for each stream, how much of its work the host knows to be done


class Waits(threading.local):
    count = 0


waits = Waits()
queued = Counter()  # launches, copies and events of all threads, by name


def count(name, times=1):
    with _lock:
        queued[name] += times


@contextlib.contextmanager
def counting():
    """Yield a counter that, after the block, has the launches, copies and events that it queued."""
    before, result = queued.copy(), Counter()
    yield result
    result.update(queued - before)


class StreamRace(AssertionError):
    pass


class Graph:
    launches = 0

    def __init__(self, steps):
        self._steps = steps

    def launch(self):
        Graph.launches += 1
        count("graph")
        for step in self._steps:
            step()


class Stream:
    captured = None

    def begin_capture(self):
        assert self is not NULL and self.captured is None
        self.captured = []

    def end_capture(self):
        graph, self.captured = Graph(self.captured), None
        return graph

    def __init__(self, non_blocking=False):
        self.ptr, self.follows = id(self), Counter()

    def __enter__(self):
        _current.stack.append(self)
        return self

    def __exit__(self, *error):
        _current.stack.pop()

    def wait_event(self, event):
        count("wait_event")
        with _lock:
            self.follows |= event.follows

    def synchronize(self):
        assert self.captured is None, "A capturing stream cannot be waited for."
        _finish(self.follows)
        waits.count += 1


NULL = Stream()


class _Current(threading.local):
    def __init__(self):
        self.stack = [NULL]


_current = _Current()


def get_current_stream():
    return _current.stack[-1]


def _finish(work):
    with _lock:
        _finished.update(work - _finished)


class Event:
    """It is first seen as done at the second look, so that the host is always somewhat ahead."""

    def __init__(self, disable_timing=False):
        self.follows, self._looks, self.then = Counter(), 0, []

    def record(self):
        count("event")
        with _lock:
            stream = get_current_stream()
            self.follows = stream.follows.copy()
            self.then, late_copies[stream] = late_copies.get(stream, []), []

    def _complete(self):
        _finish(self.follows)
        while self.then:
            self.then.pop()()

    @property
    def done(self):
        self._looks += 1
        if self._looks > 1:
            self._complete()
        return self._looks > 1

    def synchronize(self):
        self._complete()
        waits.count += 1


late_copies = {}  # to the host, by stream: they land when the next event is seen to be done


def has_work_left(stream, tick):
    with _lock:
        return tick > _finished[stream]


def use(allocations):
    """Note that the current stream works on these allocations, after checking that it may."""
    with _lock:
        stream = get_current_stream()
        stream.follows[stream] += 1
        for allocation in allocations:
            other, tick = allocation.last_use
            if tick > max(stream.follows[other], _finished[other]):
                raise StreamRace("An array is used on two streams, with no wait or event between.")
            allocation.last_use = stream, stream.follows[stream]
