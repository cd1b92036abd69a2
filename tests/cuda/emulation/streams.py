"""Streams and events that run everything at once, but notice what a GPU could have run in the wrong order."""

import contextlib
import threading
from collections import Counter

_lock = threading.RLock()
_finished = Counter()  # for each stream, how much of its work the host knows to be done


class Waits(threading.local):
    count = 0


waits = Waits()  # of the calling thread
waits_by_thread = Counter()  # by its name
queued = Counter()  # launches, copies and events of all threads, by name


def count(name, times=1):
    with _lock:
        queued[name] += times


def _count_wait():
    waits.count += 1
    with _lock:
        waits_by_thread[threading.current_thread().name] += 1


@contextlib.contextmanager
def counting(what=queued):
    """Yield a counter that, after the block, has the launches, copies and events that it queued.

    Given `waits_by_thread`, it has the block's waits.
    """
    with _lock:
        before, result = what.copy(), Counter()
    yield result
    with _lock:
        result.update(what - before)


class StreamRace(AssertionError):
    pass


class Captured(list):
    """A graph's work. A real graph holds only addresses, so others must keep that memory from being reused."""

    def __init__(self):
        self.allocations = []


class Graph:
    launches = 0

    def __init__(self, steps):
        self._steps = steps

    def launch(self):
        Graph.launches += 1
        count("graph")
        assert all(one.is_held() for one in self._steps.allocations), "A graph works on an array that was freed."
        for step in self._steps:
            step()


class Stream:
    captured = None

    def begin_capture(self):
        assert self is not NULL and self.captured is None
        self.captured = Captured()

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
        _count_wait()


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
        for copy in list(_late_copies):
            if not has_work_left(*copy[:2]) and copy in _late_copies:  # a finalizer may have come in between
                _late_copies.remove(copy)
                copy[2]()


class Event:
    """It is first seen as done at the second look, so that the host is always somewhat ahead."""

    def __init__(self, disable_timing=False):
        self.follows, self._looks = Counter(), 0

    def record(self):
        count("event")
        with _lock:
            self.follows = get_current_stream().follows.copy()

    @property
    def done(self):
        self._looks += 1
        if self._looks > 1:
            _finish(self.follows)
        return self._looks > 1

    def synchronize(self):
        _finish(self.follows)
        _count_wait()


_late_copies = []


def when_done(land):
    """Call `land` once the host knows that the current stream's work so far is done."""
    with _lock:
        stream = get_current_stream()
        _late_copies.append((stream, stream.follows[stream], land))


def may_overtake(stream, other, tick):
    """Say whether the next work of a stream could run before a tick of another."""
    with _lock:
        return tick > max(stream.follows[other], _finished[other])


def has_work_left(stream, tick):
    with _lock:
        return tick > _finished[stream]


def queue(name, work, allocations):
    """Run a kernel on the current stream, or add it to the graph that is being captured."""
    if (captured := get_current_stream().captured) is not None:
        captured.append(work)
        captured.allocations += allocations
    else:
        use(allocations)
        count(name)
        work()


def use(allocations):
    """Note that the current stream works on these allocations, after checking that it may."""
    with _lock:
        stream = get_current_stream()
        stream.follows[stream] += 1
        for allocation in allocations:
            if may_overtake(stream, *allocation.last_use):
                raise StreamRace("An array is used on two streams, with no wait or event between.")
            allocation.last_use = stream, stream.follows[stream]
