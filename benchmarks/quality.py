"""Test AUC with default settings on public samples, as the mean of three seeds.

ONE_EMBEDDING_TEST_DATA names a folder that holds them, each with a `train` and a `test` file.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np

from one_embedding import train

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
BOTH_CENSUS_LABELS = {**_CENSUS, "label": "income_50k=50000+.,marital_stat=Never married", "ignore": "instance_weight"}
CASES = [
    *((name, model, columns) for name, columns in COLUMNS.items() for model in ("deepfm", "dcn")),
    ("census_income", "mmoe", BOTH_CENSUS_LABELS),
    ("criteo_kaggle", "dlrm", {}),
]


def aucs(folder, seed, **options):
    """Return each label's test AUC."""
    (train_file,), (test_file,) = folder.glob("train.*"), folder.glob("test.*")
    with tempfile.TemporaryDirectory() as run:
        results = train.fit(train_file, run, eval=test_file, seed=seed, **options)
    return [figures["auc"] for figures in results.get("labels", {"": results}).values()]


def compare_small_rows(data):
    print_header("AUC at dim 64", "float32, Adagrad", "bfloat16, row-wise", "change")
    for name in ("criteo_kaggle", "movielens"):
        for model in ("deepfm", "dcn"):
            full, small = (
                np.mean([aucs(data / name, seed, model=model, dim=64, **COLUMNS[name], **rows) for seed in range(3)])
                for rows in ({"optimizer": "adagrad"}, {"optimizer": "rowwise_adagrad", "row_dtype": "bfloat16"})
            )
            print_row(f"{name}, {model}", f"{full:.4f}", f"{small:.4f}", f"{small - full:+.4f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("ONE_EMBEDDING_TEST_DATA"))
    parser.add_argument("--small-rows", action="store_true", help="compare 16-bit rows with whole ones instead")
    args = parser.parse_args()
    data = args.data or parser.error("Name the folder of samples with --data.")
    if args.small_rows:
        return compare_small_rows(data)
    print_header("Data", "Model", "AUC")
    for name, model, columns in CASES:
        means = np.mean([aucs(data / name, seed, model=model, **columns) for seed in range(3)], 0)
        print_row(name, model, ", ".join(f"{mean:.4f}" for mean in means))


if __name__ == "__main__":
    main()
