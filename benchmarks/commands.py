"""A command that runs in a process of its own, and writes its messages to a file."""

import time


class Running:
    def __init__(self, process, log):
        self.process, self._log = process, log

    @property
    def log(self):
        return self._log.read_text()

    def wait_for(self, condition, seconds=180):
        deadline = time.monotonic() + seconds
        while not (found := condition()):
            assert self.process.poll() is None and time.monotonic() < deadline, self.log
            time.sleep(0.02)
        return found
