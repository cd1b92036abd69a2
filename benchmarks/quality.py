"""Test figures on public samples, beside the peers', as the mean of three seeds.

ONE_EMBEDDING_TEST_DATA names a folder that holds the samples, each with a `train` and a `test` file, or a `make.py`.
The trees need `pip install lightgbm catboost`.
"""

import argparse
import functools
import importlib.util
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from one_embedding import train

from . import quality_peers as peers
from .harness import print_header, print_row

_CENSUS_COLUMNS = (
    "age,class_worker,det_ind_code,det_occ_code,education,wage_per_hour,hs_college,marital_stat,major_ind_code,"
    "major_occ_code,race,hisp_origin,sex,union_member,unemp_reason,full_or_part_emp,capital_gains,capital_losses,"
    "stock_dividends,tax_filer_stat,region_prev_res,state_prev_res,det_hh_fam_stat,det_hh_summ,instance_weight,"
    "mig_chg_msa,mig_chg_reg,mig_move_reg,mig_same,mig_prev_sunbelt,num_emp,fam_under_18,country_father,"
    "country_mother,country_self,citizenship,own_or_self,vet_question,vet_benefits,weeks_worked,year,income_50k"
)
_CENSUS = {
    "names": _CENSUS_COLUMNS,
    "dense": "age,wage_per_hour,capital_gains,capital_losses,stock_dividends,num_emp,weeks_worked",
}
COLUMNS = {
    "criteo_kaggle": {},
    "avazu": {"ignore": "id"},
    "movielens": {"ignore": "rating,timestamp", "multi": "genres,hist_movieIds"},
    "census_income": {**_CENSUS, "label": "income_50k=50000+.", "ignore": "instance_weight,marital_stat"},
}
_KUAIRAND_TARGETS = ["is_click", "long_view", "is_like", "play_time_ms"]
_KUAIRAND_NUMBERS = ["duration_ms", "follow_user_num", "fans_user_num", "register_days"]
# BARS's DeepFM for Frappe_x1
PUBLISHED = {
    "model": "deepfm", "dim": 10, "hidden": [400, 400, 400], "batch_norm": True, "dropout": 0.2, "init_std": 1e-4,
    "lr": 1e-3, "batch_size": 4096, "table_l2": 0.05, "clip_norm": 10, "schedule": "plateau", "stop_on": "auc",
    "admit_after": 1, "rates": "none",
}  # fmt: skip


def files_of(folder):
    return [next(folder.glob(f"{part}.*")) for part in ("train", "test")]


def score(folder, seed, command=train.fit, **options):
    """Return the test AUC, or for a number the RMSE."""
    train_file, test_file = files_of(folder)
    with tempfile.TemporaryDirectory() as run:
        results = command(train_file, run, eval=test_file, seed=seed, **options)
    return results.get("auc") or results["rmse"]


def for_trees(folder, target="is_click"):
    """Return a sample's frames, label and numeric columns."""
    files = files_of(folder)
    if folder.name == "kuairand":
        frames = [pd.read_parquet(file).drop(columns=set(_KUAIRAND_TARGETS) - {target}) for file in files]
        return [frame.assign(time=frame["time"].dt.hour) for frame in frames], target, _KUAIRAND_NUMBERS
    if folder.name == "criteo_kaggle":
        frames = [pd.read_csv(file, sep="\t", header=None).rename(columns=str) for file in files]
        return frames, "0", list(frames[0])[1:14]
    ignored = COLUMNS.get(folder.name, {}).get("ignore", "").split(",")
    if folder.name == "census_income":
        frames = [pd.read_csv(file, names=_CENSUS_COLUMNS.split(",")).drop(columns=ignored) for file in files]
        frames = [frame.assign(income_50k=frame["income_50k"].str.contains("+", regex=False) * 1) for frame in frames]
        return frames, "income_50k", _CENSUS["dense"].split(",")
    frames = [pd.read_csv(file).drop(columns=[*ignored, "hist_movieIds"], errors="ignore") for file in files]
    return frames, "click" if folder.name == "avazu" else "label", []


def cases(data, usage, minutes):
    """Yield each case's name, its target and its contenders, which are functions of a seed."""

    def trees(folder, *target, libraries=(peers.lightgbm, peers.catboost)):
        installed = [one for one in libraries if importlib.util.find_spec(one.__name__)]
        return {one.__name__: lambda seed, one=one: one(*for_trees(folder, *target), seed) for one in installed}

    def ours(folder, **options):
        return {"one-embedding": functools.partial(score, folder, **options)}

    def kuairand(target, **options):
        return ours(feed, label=target, ignore=[name for name in _KUAIRAND_TARGETS if name != target], **options)

    def twin(seed):
        return peers.twin([pd.read_csv(usage / f"{part}.csv") for part in ("train", "valid", "test")], PUBLISHED, seed)

    feed = data / "kuairand"
    yield "repeat_usage, deepfm", "0.950", ours(usage, model="deepfm") | trees(usage)
    published = ours(usage, valid_data=usage / "valid.csv", **PUBLISHED)
    yield "repeat_usage, published recipe", "twin's, less 0.002", published | {"twin": twin}
    yield "kuairand, defaults", "0.731", kuairand("is_click") | trees(feed)
    yield "kuairand, tuned", "0.738", kuairand("is_click", command=train.tune, minutes=minutes, time="time", refit=True)
    for name, target in zip(COLUMNS, ("0.7487", "0.6851", "0.7549", "0.9446"), strict=True):
        yield f"{name}, defaults", target, ours(data / name, **COLUMNS[name]) | trees(data / name)
    regression = kuairand("play_time_ms", loss="mse") | trees(feed, "play_time_ms", libraries=[peers.lightgbm])
    yield "kuairand, RMSE of play_time_ms", "lightgbm's", regression


def measured(contender, seeds):
    began = time.perf_counter()
    mean = np.mean([contender(seed) for seed in seeds])
    return f"{mean:.4f}" if mean <= 1 else f"{mean:,.0f}", f"{(time.perf_counter() - began) / len(seeds):.0f}"


def compare_small_rows(data):
    print_header("AUC at dim 64", "float32, Adagrad", "bfloat16, row-wise", "change")
    for name in ("criteo_kaggle", "movielens"):
        for model in ("deepfm", "dcn"):
            full, small = (
                np.mean([score(data / name, seed, model=model, dim=64, **COLUMNS[name], **rows) for seed in range(3)])
                for rows in ({"optimizer": "adagrad"}, {"optimizer": "rowwise_adagrad", "row_dtype": "bfloat16"})
            )
            print_row(f"{name}, {model}", f"{full:.4f}", f"{small:.4f}", f"{small - full:+.4f}")


def compare_precisions(data, seeds):
    print_header("AUC of the defaults", "float32", "bfloat16", "change")
    for name, columns in (COLUMNS | {"kuairand": {"label": "is_click", "ignore": _KUAIRAND_TARGETS[1:]}}).items():
        wide, narrow = (
            np.mean([score(data / name, seed, precision=precision, **columns) for seed in seeds])
            for precision in ("float32", "bfloat16")
        )
        print_row(name, f"{wide:.4f}", f"{narrow:.4f}", f"{narrow - wide:+.4f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("ONE_EMBEDDING_TEST_DATA"))
    parser.add_argument("--small-rows", action="store_true", help="compare 16-bit rows with whole ones instead")
    parser.add_argument("--precisions", action="store_true", help="compare bfloat16 products with float32 instead")
    parser.add_argument("--only", default="", help="a pattern, for the case and the trainer")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--minutes", type=float, default=15, help="for each search")
    args = parser.parse_args()
    data = args.data or parser.error("Name the folder of samples with --data.")
    if args.small_rows:
        return compare_small_rows(data)
    if args.precisions:
        return compare_precisions(data, args.seeds)
    with tempfile.TemporaryDirectory() as usage:
        subprocess.run([sys.executable, data / "repeat_usage/make.py", usage], check=True)
        print_header("Case", "Target", "Trainer", "Test", "Seconds")
        for name, target, contenders in cases(data, Path(usage), args.minutes):
            for trainer, contender in contenders.items():
                if re.search(args.only, f"{name}, {trainer}"):
                    print_row(name, target, trainer, *measured(contender, args.seeds))


if __name__ == "__main__":
    main()
