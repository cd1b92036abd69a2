"""Train across two network namespaces over TCP, kill a rank and resume, and check the traffic against its model.

It needs root and iproute2. The namespaces are its own, and are joined only to each other.
"""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import one_embedding as flow
from benchmarks import dlrm
from benchmarks.launching import ENVIRONMENT, PYTHON, TOOL, finish, start
from one_embedding.store.rows import Rows
from one_embedding.store.snapshots import discovery

ADDRESSES, LINK = ("10.77.0.1", "10.77.0.2"), "link0"
SPACES = [f"one-embedding-{os.getpid()}-{address}" for address in ADDRESSES]
# Stands where ssh would: it runs the launcher's command on a "host", under that host's name.
SHELL = f"""#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
host=$1; shift
exec ip netns exec one-embedding-{os.getpid()}-$host unshare --uts sh -c "hostname $host && exec $*"
"""


def ip(*words):
    return subprocess.check_output(["ip", *words], env=ENVIRONMENT, text=True)


@contextlib.contextmanager
def two_hosts(folder):
    """Yield a function that starts a rank on each."""
    with contextlib.ExitStack() as undo:
        for space in SPACES:
            ip("netns", "add", space)
            undo.callback(ip, "netns", "delete", space)
        ip("link", "add", LINK, "netns", SPACES[0], "type", "veth", "peer", LINK, "netns", SPACES[1])
        for space, address in zip(SPACES, ADDRESSES, strict=True):
            ip("-n", space, "address", "add", f"{address}/24", "dev", LINK)
            for link in ("lo", LINK):
                ip("-n", space, "link", "set", link, "up")
        while any("state UP" not in ip("-n", space, "link", "show", LINK) for space in SPACES):
            time.sleep(0.1)
        (shell := folder / "shell").write_text(SHELL)
        shell.chmod(0o700)
        options = ["-launcher", "ssh", "-launcher-exec", shell, "-iface", LINK, "-hosts", ",".join(ADDRESSES), "-n", 2]
        network = {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": LINK, "OMP_NUM_THREADS": "1"}
        yield lambda *words: start("ip", "netns", "exec", SPACES[0], "mpiexec", *options, *words, **network)


def report(job):
    done = finish(job)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def sent_mb():
    return [
        json.loads(ip("-n", space, "-j", "-s", "link", "show", LINK))[0]["stats64"]["tx"]["bytes"] / 1e6
        for space in SPACES
    ]


def model_bytes(run):
    rows = Rows.join([rows.moved(np.copy) for rows in discovery.open_any_format(run / "tables/ids", "final").scan()])
    weights = flow.load(run / "dense")["weights"].values()
    return [array.tobytes() for array in (*rows.take(np.argsort(rows.keys)), *(x.numpy() for x in weights))]


def kill_second_rank_in_a_save(job, run):
    """A save is under way while the checkpoint has two data folders."""
    while len(list(run.glob("checkpoint/checkpoint-data-*"))) < 2:
        assert job.poll() is None, job.stderr.read()
        time.sleep(0.001)
    for pid in ip("netns", "pids", SPACES[1]).split():
        if b"one_embedding\0train" in Path(f"/proc/{pid}/cmdline").read_bytes():
            os.kill(int(pid), signal.SIGKILL)
    assert finish(job).returncode != 0


def main():
    with tempfile.TemporaryDirectory() as scratch, two_hosts(folder := Path(scratch)) as launch:
        ask = "import one_embedding as f; f.env.get_rank() or print(f.env.get_node_size())"
        assert report(launch(*PYTHON, "-c", ask)) == 2
        report(start(*TOOL, "synth", folder / "log.parquet", "--rows", 200_000, "--json"))
        train = [
            *TOOL,
            "train",
            folder / "log.parquet",
            "--epochs",
            1,
            "--store",
            "cached_ssd",
            "--cache-mb",
            4,
            "--json",
        ]
        alone = report(start(*train, "--out", folder / "alone"))
        unbroken = report(launch(*train, "--out", folder / "unbroken"))
        print("Validation AUC: {:.4f} alone, {:.4f} on two hosts.".format(alone["valid_auc"], unbroken["valid_auc"]))
        print("The hosts sent {:.0f} and {:.0f} MB over the link.".format(*sent_mb()))
        assert abs(alone["valid_auc"] - unbroken["valid_auc"]) < 0.005 and min(sent_mb()) > unbroken["steps"]

        train += ["--out", folder / "broken", "--checkpoint-every", 50]
        kill_second_rank_in_a_save(launch(*train), folder / "broken")
        resumed = report(launch(*train, "--resume"))
        assert model_bytes(folder / "broken") == model_bytes(folder / "unbroken")
        print(
            f"Killed in a save, resumed from step {resumed['resumed_from_step']} of {resumed['steps']}: the same bits."
        )

        step = report(launch(*PYTHON, "-m", "benchmarks.ranks", "--as-rank", folder, "--link", LINK))
        expected = (step["distinct"] * (8 + 8 * dlrm.DIM) + 8 * step["dense"]) / 2
        print(
            f"A DLRM step, with {step['distinct']:,.0f} distinct keys a rank and {step['dense']:,.0f} dense weights: "
            f"a rank sends {step['sent'] / 1e6:.2f} MB, and the model says {expected / 1e6:.2f}."
        )
        assert abs(step["sent"] / expected - 1) < 0.1


if __name__ == "__main__":
    main()
