"""`s3://`, against a server on loopback."""

import contextlib
import socket
import socketserver
import subprocess
import sys
import threading
import time

import pyarrow.fs
import pytest

import one_embedding as flow
from benchmarks.following import land, training
from one_embedding import train
from one_embedding._io import remote
from one_embedding.train.run import FinishedRun
from tests.streaming.conftest import COUNTING, FLAGS, make_log, times_trained
from tests.support import assert_same_rows, saved_rows


class Relay(socketserver.BaseRequestHandler):
    """Passes a connection on to the S3 server. While `cuts` are left, it drops one in the middle of a long reply."""

    def handle(self):
        with contextlib.suppress(OSError), socket.create_connection(self.server.target) as upstream:
            threading.Thread(target=self.pass_requests, args=[upstream], daemon=True).start()
            passed = 0
            while data := upstream.recv(4096):
                if (passed := passed + len(data)) > 10_000 and self.server.cuts > 0:
                    self.server.cuts -= 1
                    break
                self.request.sendall(data)
            self.request.shutdown(socket.SHUT_RDWR)

    def pass_requests(self, upstream):
        with contextlib.suppress(OSError):
            while data := self.request.recv(65536):
                upstream.sendall(data)
            upstream.shutdown(socket.SHUT_WR)


@pytest.fixture(scope="module")
def relay():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    command = [sys.executable, "-m", "moto.server", "-H", address[0], "-p", str(address[1])]
    with pytest.MonkeyPatch.context() as patch, socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        endpoint, server.target, server.cuts = f"http://127.0.0.1:{server.server_address[1]}", address, 0
        made_up = {"AWS_ACCESS_KEY_ID": "made-up", "AWS_SECRET_ACCESS_KEY": "made-up", "AWS_REGION": "us-east-1"}
        for name, value in {**made_up, "AWS_EC2_METADATA_DISABLED": "true", "no_proxy": "*"}.items():
            patch.setenv(name, value)
        for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
            patch.setenv(name, endpoint)
        server.daemon_threads, server.block_on_close = True, False
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                while not is_listening(address):
                    assert process.poll() is None
                    time.sleep(0.1)
                server.files = pyarrow.fs.S3FileSystem(
                    endpoint_override=endpoint, region="us-east-1", allow_bucket_creation=True
                )
                server.files.create_dir("bucket")
                yield server
            finally:
                process.kill()
                server.shutdown()


def is_listening(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


def copy(relay, source, target):
    """One side is in the bucket."""
    side = "destination_filesystem" if isinstance(target, str) else "source_filesystem"
    pyarrow.fs.copy_files(str(source), str(target), **{side: relay.files})


def test_training_from_s3_has_the_bits_of_local_files_through_dropped_connections(
    relay, command, monkeypatch, tmp_path
):
    for part, name in enumerate(["day=2/a.csv", "day=10/a.parquet", "day=10/_skipped.csv", "day=10/b c.csv"]):
        land(make_log(3000, part), tmp_path / "logs" / name)
        copy(relay, tmp_path / "logs" / name, f"bucket/logs/{name}")
    flags = [*FLAGS, "--batch-size", 1024, "--epochs", 2, "--sparse", "day"]
    command("train", tmp_path / "logs", "--out", tmp_path / "local", *flags)
    relay.cuts = 7  # more than the client tries again by itself
    monkeypatch.setattr(remote, "_WAITS", [0] * 6)
    command("train", "s3://bucket/logs/", "--out", tmp_path / "remote", *flags)
    assert relay.cuts <= 0
    assert_same_rows(*(saved_rows(tmp_path / name / "tables/ids", "final") for name in ("remote", "local")))
    found, expected = (FinishedRun.open(tmp_path / name) for name in ("remote", "local"))
    assert (
        found.run.data == expected.run.data
        and found.run.results["valid_logloss"] == expected.run.results["valid_logloss"]
    )
    assert command("eval", tmp_path / "local", "s3://bucket/logs/*/a.*")["rows"] == 6000
    command("predict", tmp_path / "local", "s3://bucket/logs/day=2/a.csv", "--out", "s3://bucket/scores.csv")
    assert relay.files.open_input_file("bucket/scores.csv").read().count(b"\n") == 3001
    assert "s3://bucket/none holds no files" in command.error("train", "s3://bucket/none", "--out", tmp_path / "x")
    assert "--out must be on a local" in command.error("train", tmp_path / "logs", "--out", "s3://bucket/run")


def test_an_export_is_the_old_one_or_the_new_wherever_its_upload_stops(relay, command, monkeypatch, tmp_path):
    log, upload = make_log(300, 0), remote.RemotePath.upload
    for seed in (0, 1):
        train.fit(log, tmp_path / str(seed), epochs=1, seed=seed, **COUNTING)
    expected = [flow.load_model(tmp_path / str(seed)).predict(log).round(4).tolist() for seed in (0, 1)]
    target, seen = ["--format", "serving", "--out", "s3://bucket/live"], []

    def upload_and_look(path, file):
        upload(path, file)
        seen.append(download(tmp_path / f"copy-{len(seen)}"))

    def download(folder):
        folder.mkdir()
        copy(relay, "bucket/live", folder)
        if (folder / "export.json").exists():
            predictions = flow.load_model(folder).predict(log)
            return next(seed for seed in (0, 1) if predictions == pytest.approx(expected[seed], abs=1e-4))

    monkeypatch.setattr(remote.RemotePath, "upload", upload_and_look)
    assert command("export", tmp_path / "0", *target)["out"] == "s3://bucket/live"
    assert "--overwrite" in command.error("export", tmp_path / "1", *target)
    command("export", tmp_path / "1", *target, "--overwrite")
    assert seen == [None, None, None, 0, 0, 0, 0, 1, 1]
    assert download(tmp_path / "last") == 1 and len(list((tmp_path / "last").iterdir())) == 5
    command("table", "verify", tmp_path / "last")
    monkeypatch.undo()
    command("export", tmp_path / "1", "--out", "s3://bucket/rows.parquet")
    assert relay.files.open_input_file("bucket/rows.parquet").read(4) == b"PAR1"


def test_a_prefix_is_followed(relay, tmp_path):
    with training("s3://bucket/followed", tmp_path / "run", "--follow", *FLAGS) as trainer:
        for part in (1, 0):
            land(make_log(200, part), tmp_path / "next.parquet")
            copy(relay, tmp_path / "next.parquet", f"bucket/followed/{part}.parquet")
            trainer.wait_for(lambda part=part: trainer.rows_trained() == 400 - 200 * part)
        trainer.stop()
    assert (
        times_trained(tmp_path / "run", [0, 1]) == [200, 200] and "s3://bucket/followed/1.parquet" in trainer.covered()
    )
