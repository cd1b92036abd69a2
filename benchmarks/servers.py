"""Running `one-embedding serve` on loopback, and loading it with `wrk`."""

import contextlib
import http.client
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from .commands import Running

_SCRIPT = """
wrk.method = "POST"
local bodies, turn = {}, 0
function init(args)
  for line in io.lines(args[1]) do bodies[#bodies + 1] = wrk.format(nil, nil, nil, line) end
end
function request()
  turn = turn % #bodies + 1
  return bodies[turn]
end
"""
_MILLISECONDS = {"us": 1e-3, "ms": 1, "s": 1e3}


class Server(Running):
    def __init__(self, process, log):
        super().__init__(process, log)
        self.wait_for(lambda: "Serving" in self.log)
        self.port = int(re.search(r"Serving .*:(\d+)", self.log)[1])
        self.url = f"http://127.0.0.1:{self.port}"
        assert self.is_live(), "The server gave its address before it could answer."

    def is_live(self):
        with contextlib.suppress(OSError):
            return self.call("/v2/health/live")[0] == 200

    def call(self, path, body=None, **headers):
        """Return the status and the reply, which is parsed if it is JSON."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            content = json.dumps(body) if isinstance(body, dict | list) else body
            headers = {name.replace("_", "-"): value for name, value in headers.items()}
            connection.request("GET" if body is None else "POST", path, content, headers)
            reply = connection.getresponse()
            is_json = reply.headers["Content-Type"] == "application/json"
            return reply.status, json.load(reply) if is_json else reply.read().decode()

    def workers(self):
        children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()
        return [int(pid) for pid in children if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes()]

    def under_load(self, path, bodies, connections, seconds):
        """Return requests a second, the median and the 99th percentile in ms, and the number that failed."""
        with tempfile.TemporaryDirectory() as folder:
            script, lines = Path(folder, "post.lua"), Path(folder, "bodies")
            script.write_text(_SCRIPT)
            lines.write_text("".join(f"{json.dumps(body)}\n" for body in bodies))
            command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--latency", self.url + path]
            report = subprocess.check_output(command + (["-s", script, "--", lines] if bodies else []), text=True)
        times = [float(time) * _MILLISECONDS[unit] for time, unit in re.findall(r" (?:50|99)% +([\d.]+)(\w+)", report)]
        failures = "".join(re.findall(r"(?:Socket errors|responses):(.*)", report))
        rate = float(re.search(r"Requests/sec: *([\d.]+)", report)[1])
        return rate, *times, sum(map(int, re.findall(r"\d+", failures)))


@contextlib.contextmanager
def serving(model, *flags, env=None):
    command = [sys.executable, "-m", "one_embedding", "serve", model, "--host", "127.0.0.1", "--port", 0, *flags]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(list(map(str, command)), stderr=log, env=env) as process,
    ):
        try:
            yield Server(process, Path(log.name))
        finally:
            process.terminate()
