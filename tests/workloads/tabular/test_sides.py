import numpy as np
import pytest

from thorflow.data.dataset import PreparedDataset
from thorflow.data.targets.target import Watcher
from thorflow.errors import InputError
from thorflow.registry.gate.seen_samples import SeenSamples
from thorflow.settings import DataSettings, Settings
from thorflow.workloads.tabular.identity import row_samples
from thorflow.workloads.tabular.schema import columns_of
from thorflow.workloads.tabular.training import model_spec
from thorflow.workloads.tabular.workload import Tabular


def write(file, header, rows):
    file.parent.mkdir(exist_ok=True)
    file.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return file


def prepared(source, store, columns=None, **settings):
    model = columns and model_spec(Settings(), (), columns)
    data = Tabular().prepare(str(source), str(store), DataSettings(**settings), Watcher(), model)
    dataset = PreparedDataset(str(store), data.fingerprint)
    return data, columns_of(dataset), [row_samples(dataset, split) for split in dataset.splits]


def seen_by(splits):
    return SeenSamples(*splits, np.zeros(0, np.uint64))


def customers(file, night, count=1000):
    values = np.random.default_rng(0).integers(0, 60, (2000, 3))[:count]
    rows = [(f"c{n}", 18 + a, d + night, int(a + b > 60)) for n, (a, d, b) in enumerate(values)]
    return write(file, "Customer,age,days,bought", rows)


def test_a_key_keeps_a_customer_s_side_though_every_row_changes(tmp_path):
    def night(number, count):
        file = customers(tmp_path / "t.csv", number, count)
        return prepared(file, tmp_path / "store", table={"key": "customer"})

    _, columns, first = night(0, 1000)
    assert (columns.key, columns.categorical) == (("Customer",), ())
    _, _, (train, val) = night(1, 1200)
    assert not np.isin(train.ids, first[0].ids).any()
    assert np.isin(first[0].keys, train.keys).all() and np.isin(first[1].keys, val.keys).all()
    assert len(val) == 120 and not seen_by(first).has_seen(val).any()
    _, _, (scored,) = prepared(tmp_path / "t.csv", tmp_path / "store", columns)
    assert seen_by(first).has_seen(scored).sum() == 900


def test_scoring_needs_the_key_s_column(tmp_path):
    _, columns, _ = prepared(customers(tmp_path / "t.csv", 0), tmp_path, table={"key": "customer"})
    other = write(tmp_path / "other.csv", "age,days,bought", [(n, n, n % 2) for n in range(9)])
    with pytest.raises(InputError, match="line 1: the header lacks Customer"):
        prepared(other, tmp_path, columns)


def test_a_key_of_several_columns_and_a_group_go_together(tmp_path):
    rows = [(f"s{n // 20}", n % 20, f"r{n // 40}" * (n >= 20), n / 7, n % 2) for n in range(800)]
    file = write(tmp_path / "t.csv", "shop,till,region,amount,label", rows)
    data, _, (train, val) = prepared(
        file, tmp_path, table={"key": ["till", "shop"]}, group_by="region"
    )
    assert len(np.unique((train + val).keys)) == 800
    assert len(np.unique((train + val).groups)) == 20 + 20
    assert not np.isin(val.groups, train.groups).any()
    assert data.warnings == ("data.group_by is empty in 20 rows. Each stands alone.",)


@pytest.mark.parametrize("setting", [{"group_by": "client"}, {"table": {"key": "client"}}])
def test_a_column_that_is_not_there_is_named(tmp_path, setting):
    with pytest.raises(InputError, match=r"data\.(group_by|table\.key) names client.*Customer"):
        prepared(customers(tmp_path / "t.csv", 0), tmp_path, **setting)


def test_a_table_that_was_exported_four_times_keeps_its_copies_together(tmp_path):
    rows = [(n * 7 % 101, n * 13 % 103, n % 2) for n in range(200)] * 4
    _, _, splits = prepared(write(tmp_path / "t.csv", "a,b,label", rows), tmp_path)
    assert [len(each) for each in splits] == [720, 80]
    assert not seen_by(splits).has_seen(splits[1]).any()
    assert splits[1].first_copies().sum() == 20


def plans(count, seed=0, tied=False):
    random = np.random.default_rng(seed)
    values = random.integers(0, 4, (count, 2))
    return [
        (f"p{a}", f"r{a if tied else b}", int(random.random() < 0.2 * a + 0.1)) for a, b in values
    ]


@pytest.mark.parametrize("tied", [False, True])
def test_rows_with_few_combinations_are_cases_and_keep_their_sides(tmp_path, tied):
    file = tmp_path / "t.csv"
    data, _, first = prepared(write(file, "plan,region,label", plans(400, 0, tied)), tmp_path)
    assert "count as separate cases" in data.decisions[1] and 38 <= data.val_samples <= 42
    assert not seen_by(first).has_seen(first[1]).any() and first[1].first_copies().all()
    write(file, "plan,region,label", plans(100, 1, tied) + plans(400, 0, tied))
    assert not seen_by(first).has_seen(prepared(file, tmp_path)[2][1]).any()


def test_equal_rows_in_a_source_s_own_split_are_a_leak_unless_there_are_few_combinations(tmp_path):
    write(tmp_path / "few/train.csv", "plan,region,label", plans(400))
    write(tmp_path / "few/test.csv", "plan,region,label", plans(100, 1))
    assert prepared(tmp_path / "few", tmp_path)[0].duplicates == 0
    rows = [(n, n * n, n % 2) for n in range(100)]
    write(tmp_path / "many/train.csv", "a,b,label", rows[:80])
    write(tmp_path / "many/test.csv", "a,b,label", rows[75:])
    assert prepared(tmp_path / "many", tmp_path)[0].duplicates == 5
