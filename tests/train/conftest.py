import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from tests.train.test_real_work import make_log


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    for seed, name in enumerate(("train", "test")):
        pyarrow.csv.write_csv(make_log(3000, seed), folder / f"{name}.csv")
        pq.write_table(make_log(3000, seed), folder / f"{name}.parquet", row_group_size=700)
    return folder
