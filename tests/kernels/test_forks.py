"""A fork waits for the calls under way, and nothing waits for ever."""

import os
import threading
import time

import pytest

from one_embedding.kernels import forks
from one_embedding.kernels.threads import run_products
from tests.serving.test_threads_and_forks import holds_in_a_fork

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")


def wait_for_a_fork_to_begin():
    while forks._door.acquire(blocking=False):
        forks._door.release()
        time.sleep(0.001)


def test_a_fork_waits_for_a_call_whose_workers_begin_calls_of_their_own(threads):
    threads(2)
    began, both, done = threading.Event(), threading.Barrier(2, timeout=60), []

    def work(start, stop):
        both.wait()
        done.append(start)

    @forks.delaying_forks()
    def call():
        began.set()
        wait_for_a_fork_to_begin()
        run_products(work, [(0, 1), (1, 2)])

    threading.Thread(target=call, daemon=True).start()
    began.wait()
    assert holds_in_a_fork(lambda: sorted(done) == [0, 1])


def test_a_call_may_fork_and_the_child_may_fork_again():
    with forks.delaying_forks():
        assert holds_in_a_fork(lambda: holds_in_a_fork(lambda: True))


def test_a_call_that_raised_delays_no_fork_and_a_childs_threads_can_call():
    def call_on_a_thread():
        called = []
        thread = threading.Thread(target=forks.delaying_forks()(called.append), args=(os.getpid(),))
        thread.start()
        thread.join()
        return called == [os.getpid()]

    with pytest.raises(KeyboardInterrupt), forks.delaying_forks():
        raise KeyboardInterrupt
    assert holds_in_a_fork(call_on_a_thread)
    assert call_on_a_thread()
