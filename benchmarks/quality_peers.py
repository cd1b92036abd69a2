"""What `quality.py` compares with: two libraries of boosted trees, and a PyTorch twin of the published DeepFM."""

import copy

import numpy as np
import pandas as pd
import torch
from torch import nn

from one_embedding.train.tasks.click_metrics import Scores


def auc(scores, labels):
    metrics = Scores()
    metrics.add(np.asarray(scores, np.float32), np.asarray(labels, np.float32))
    return metrics.result()["auc"]


def coded(frames, columns):
    """Number each column's values in the first frame from 1, and others 0."""
    texts = [frame[columns].map(str) for frame in frames]
    known = {name: pd.Index(texts[0][name].unique()) for name in columns}
    return [pd.DataFrame({name: known[name].get_indexer(text[name]) + 1 for name in columns}) for text in texts]


def _for_trees(frames, label, numbers):
    """Return the inputs and labels to train, validate and test on, and the columns of ids."""
    train, test = frames
    edge = len(train) - len(train) // 10
    parts = [part.reset_index(drop=True) for part in (train[:edge], train[edge:], test)]
    ids = [name for name in train if name != label and name not in numbers]
    inputs = [pd.concat([codes, part[numbers]], axis=1) for codes, part in zip(coded(parts, ids), parts, strict=True)]
    return list(zip(inputs, (part[label] for part in parts), strict=True)), ids


def lightgbm(frames, label, numbers, seed):
    """Default settings, stopped on the last tenth. Return the test AUC, or for a number the RMSE."""
    import lightgbm

    (train, valid, test), ids = _for_trees(frames, label, numbers)
    is_click = train[1].max() <= 1
    model = lightgbm.train(
        {"objective": "binary" if is_click else "l2", "seed": seed, "verbose": -1},
        lightgbm.Dataset(*train, categorical_feature=ids),
        1000,
        [lightgbm.Dataset(*valid, categorical_feature=ids)],
        callbacks=[lightgbm.early_stopping(30, verbose=False)],
    )
    predicted = model.predict(test[0], raw_score=True)
    return auc(predicted, test[1]) if is_click else np.mean((predicted - test[1]) ** 2) ** 0.5


def catboost(frames, label, numbers, seed):
    """500 trees with default settings, of which the last tenth chooses how many to keep."""
    import catboost

    (train, valid, test), ids = _for_trees(frames, label, numbers)
    threads = torch.get_num_threads()
    model = catboost.CatBoostClassifier(500, random_seed=seed, thread_count=threads, allow_writing_files=False)
    model.fit(*train, cat_features=ids, eval_set=valid, verbose=False)
    return auc(model.predict(test[0], prediction_type="RawFormulaVal"), test[1])


class DeepFM(nn.Module):
    def __init__(self, rows, fields, recipe):
        super().__init__()
        self.table, layers, inputs = nn.Embedding(rows, recipe["dim"] + 1), [], fields * recipe["dim"]
        nn.init.normal_(self.table.weight, std=recipe["init_std"])
        for size in recipe["hidden"]:
            layers += [nn.Linear(inputs, size), nn.BatchNorm1d(size), nn.ReLU(), nn.Dropout(recipe["dropout"])]
            inputs = size
        self.deep, self.bias = nn.Sequential(*layers, nn.Linear(inputs, 1)), nn.Parameter(torch.zeros(1))
        for layer in self.deep:
            if isinstance(layer, nn.Linear):
                nn.init.xavier_normal_(layer.weight)
                nn.init.zeros_(layer.bias)

    def forward(self, ids):
        rows = self.table(ids)
        vectors, weights = rows[..., :-1], rows[..., -1]
        pairs = (vectors.sum(1).square() - vectors.square().sum(1)).sum(1) / 2
        return self.bias + weights.sum(1) + pairs + self.deep(vectors.flatten(1))[:, 0]


def twin(frames, recipe, seed):
    """Train as FuxiCTR does: validate after each epoch, then take a tenth of the rate, and stop at the second miss."""
    torch.manual_seed(seed)
    codes = [torch.tensor(part.to_numpy()) for part in coded(frames, [name for name in frames[0] if name != "label"])]
    sizes = codes[0].max(0).values + 1
    train, valid, test = (part + sizes.cumsum(0) - sizes for part in codes)
    labels = torch.tensor(frames[0]["label"].to_numpy(np.float32))
    model = DeepFM(int(sizes.sum()), len(sizes), recipe)
    optimizer, best, misses = torch.optim.Adam(model.parameters(), recipe["lr"]), (0, None), 0
    while misses < 2:
        model.train()
        for rows in torch.randperm(len(train)).split(recipe["batch_size"]):
            loss = nn.functional.binary_cross_entropy_with_logits(model(train[rows]), labels[rows])
            (loss + recipe["table_l2"] / 2 * model.table.weight.square().sum()).backward()
            nn.utils.clip_grad_norm_(model.parameters(), recipe["clip_norm"])
            optimizer.step()
            optimizer.zero_grad()
        with torch.no_grad():
            score = auc(model.eval()(valid), frames[1]["label"])
        if score > best[0] + 1e-6:
            best, misses = (score, copy.deepcopy(model)), 0
        else:
            misses += 1
            optimizer.param_groups[0]["lr"] = max(optimizer.param_groups[0]["lr"] / 10, 1e-6)
    with torch.no_grad():
        return auc(best[1](test), frames[2]["label"])
