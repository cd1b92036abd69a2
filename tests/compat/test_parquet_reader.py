import itertools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from one_embedding.compat.parquet_reader import make_batch_reader


@pytest.fixture
def urls(tmp_path):
    """Two files of five row groups, whose first ids are 0, 2, 4 and so on."""
    paths = [tmp_path / f"part {number}.parquet" for number in range(2)]
    for number, path in enumerate(paths):
        ids = np.arange(10) + 10 * number
        pq.write_table(pa.table({"id": ids, "label": np.float32(ids % 2)}), path, row_group_size=2)
    return [f"file://{path}" for path in paths]


def firsts(urls, most=None, **options):
    with make_batch_reader(urls, **options) as reader:
        return [group.id[0] for group in itertools.islice(reader, most)]


def test_row_groups_come_as_named_tuples_of_writable_arrays(urls, tmp_path):
    with make_batch_reader(urls, shuffle_row_groups=False) as reader:
        fields = next(reader)._asdict()
    assert {name: (a.dtype, a.tolist(), a.flags.writeable) for name, a in fields.items()} == {
        "id": (np.int64, [0, 1], True),
        "label": (np.float32, [0, 1], True),
    }
    assert firsts(tmp_path.as_uri(), shuffle_row_groups=False, num_epochs=2) == [*range(0, 20, 2)] * 2


def test_each_epoch_is_a_seeded_shuffle_and_none_means_for_ever(urls):
    endless = firsts(urls, 50, num_epochs=None, seed=3, workers_count=1)
    assert endless == firsts(urls, num_epochs=5, seed=3, workers_count=4) != firsts(urls, num_epochs=5, seed=4)
    assert {tuple(sorted(epoch)) for epoch in np.reshape(endless, (5, 10))} == {tuple(range(0, 20, 2))}
    assert endless[:10] != endless[10:20]


def test_shards_share_the_row_groups_out(urls):
    shards = [firsts(urls, shard_count=3, cur_shard=shard, shard_seed=7) for shard in range(3)]
    assert sorted(itertools.chain(*shards)) == [*range(0, 20, 2)]


def test_a_stopped_reader_ends(urls):
    reader = make_batch_reader(urls, num_epochs=None)
    next(reader), reader.stop(), reader.join()
    assert list(reader) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [({"shard_count": 2}, "shard"), ({"shard_count": 11, "cur_shard": 0}, "too few"), ({"num_epochs": 0}, "0 epochs")],
)
def test_bad_options_are_named(options, message, urls):
    with pytest.raises(ValueError, match=message):
        make_batch_reader(urls, **options)


def test_ids_with_nulls_are_refused_and_not_rounded(tmp_path):
    pq.write_table(pa.table({"id": [2**60 + 1, None]}), tmp_path / "ids.parquet")
    with pytest.raises(ValueError, match="'id' has nulls"):
        firsts(tmp_path.as_uri())
