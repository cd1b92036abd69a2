"""RecTools' SASRec at the eSASRec paper's settings, for some seconds: `python retrieval_peer.py FOLDER SECONDS`."""

import json
import sys
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
from pytorch_lightning import Trainer, seed_everything
from rectools.dataset import Dataset
from rectools.models import SASRecModel


def read(folder, part):
    events = pd.read_csv(folder / f"{part}.csv.gz").rename(columns={"user": "user_id", "item": "item_id"})
    return events.assign(datetime=pd.to_datetime(events.pop("step"), unit="D"), weight=1)


def main(folder, seconds):
    def make_trainer(**_):
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        return Trainer(accelerator="cpu", max_epochs=200, max_time=timedelta(seconds=seconds), **quiet)

    seed_everything(0)
    training, validation, test = (read(folder, part) for part in ("train", "valid", "test"))
    model = SASRecModel(
        n_factors=64, n_blocks=1, n_heads=1, session_max_len=50, dropout_rate=0.2, loss="sampled_softmax",
        n_negatives=256, lr=0.001, batch_size=128, get_trainer_func=make_trainer,
    )  # fmt: skip
    began = time.perf_counter()
    model.fit(Dataset.construct(training))
    took, histories = time.perf_counter() - began, Dataset.construct(pd.concat([training, validation]))
    found = model.recommend(test.user_id, histories, k=10, filter_viewed=True, on_unsupported_targets="warn")
    ranks = found.merge(test, on=["user_id", "item_id"])["rank"]
    figures = {"recall": len(ranks) / len(test), "ndcg": (1 / np.log2(ranks + 1)).sum() / len(test)}
    print(json.dumps({**figures, "seconds": took, "epochs": model.fit_trainer.current_epoch}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]))
