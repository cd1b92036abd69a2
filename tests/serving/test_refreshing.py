"""With `refresh_every`, a new version loads outside the calls."""

import gc
import shutil
import threading
import time

import pytest

import one_embedding as flow
from one_embedding import train
from one_embedding.train.stored_model import StoredModel
from tests.serving.conftest import make_records


def test_calls_go_on_while_a_version_loads(live, command, tmp_path, monkeypatch):
    own, rows = shutil.copytree(live, tmp_path / "live"), make_records(300, 4)
    train.fit(rows, tmp_path / "next", init_from=live.with_name("run"), epochs=1)
    command("export", tmp_path / "next", "--since", own, "--out", tmp_path / "delta")
    model, of_export = flow.load_model(own, refresh_every=0.01), StoredModel.of_export
    before, loading, may_finish = model.predict(rows).tolist(), threading.Event(), threading.Event()

    def held_up(version):
        loading.set()
        may_finish.wait()
        return of_export(version)

    monkeypatch.setattr(StoredModel, "of_export", held_up)
    command("table", "apply", own, tmp_path / "delta")
    assert loading.wait(60)
    during = model.predict(rows).tolist()
    may_finish.set()
    assert during == before
    deadline = time.monotonic() + 60
    while model.predict(rows).tolist() == before and time.monotonic() < deadline:
        time.sleep(0.01)
    assert model.predict(rows) == pytest.approx(flow.load_model(tmp_path / "next").predict(rows))

    thread = model._refresher
    del model
    gc.collect()
    thread.join(60)
    assert not thread.is_alive()
