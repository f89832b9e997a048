import gzip
import pickle
import subprocess
import sys

import numpy as np
import pytest

import nove
from nove.data import (
    ConcatDataset,
    DataLoader,
    RandomSampler,
    TableDataset,
    WeightedRandomSampler,
    random_split,
)
from nove.data.table import check_alike
from nove.errors import ArgumentError, DTypeError, ShapeError

pd = pytest.importorskip("pandas")
pa = pytest.importorskip("pyarrow")

COLUMNS = {
    "size": [0.5, 1.5, 2.5, 3.5, 4.5],
    "rooms": [1, 2, 3, 4, 5],
    "new": [True, False, True, False, False],
    "kind": ["hut", "flat", "hut", "NA", "flat"],
}
FEATURES = np.array([COLUMNS[name] for name in ("size", "rooms", "new")]).T.tolist()
LISTS = {"ids": [[1, 2, 3], [4, 5, 6], [7, 8, 9]], "label": [0, 1, 0]}


def frame(columns, _=None):
    table = pd.DataFrame(columns)
    return table.set_axis([9, 7, 7, 2, 0][: len(table)])


def parquet(columns, folder):
    frame(columns).to_parquet(folder / "t.parquet")
    return str(folder / "t.parquet")


def csv(columns, folder):
    frame(columns).to_csv(folder / "t.csv")
    return folder / "t.csv"


def hub(columns, _=None):
    datasets = pytest.importorskip("datasets")
    backwards = datasets.Dataset.from_dict({name: each[::-1] for name, each in columns.items()})
    return backwards.select(range(len(backwards))[::-1])


def nullable(columns, _):
    return frame(columns).convert_dtypes()


def arrow(columns, _):
    table = pa.table(columns)
    return pa.concat_tables([table[:2], table[2:]])


def plain(columns, _):
    return columns


TYPED = [plain, frame, nullable, arrow, parquet]


@pytest.mark.parametrize("kind", [*TYPED, csv, hub])
def test_each_kind_of_table_gives_the_same_pairs(kind, tmp_path):
    data = TableDataset(kind(COLUMNS, tmp_path), target="kind")
    assert (data.classes, data.feature_names) == (["NA", "flat", "hut"], ["size", "rooms", "new"])
    x, y = next(iter(DataLoader(pickle.loads(pickle.dumps(data)), 5)))
    assert (x.dtype, y.dtype) == (nove.float32, nove.int64)
    assert (x.tolist(), y.tolist()) == (FEATURES, [2, 1, 2, 0, 1])


@pytest.mark.parametrize("kind", [*TYPED, csv, hub])
@pytest.mark.parametrize("name", COLUMNS)
def test_a_gap_is_named(kind, name, tmp_path):
    table = kind(COLUMNS | {name: [*COLUMNS[name][:3], None, COLUMNS[name][4]]}, tmp_path)
    with pytest.raises(ArgumentError, match=f"'{name}' has no value in row 3"):
        TableDataset(table, target="kind")


@pytest.mark.parametrize(
    ("target", "dtype", "first"),
    [
        ("rooms", nove.int64, 1),
        ("new", nove.int64, 1),
        ("size", nove.float32, [0.5]),
        (["rooms"], nove.float32, [1]),
        (["new", "rooms"], nove.float32, [1, 1]),
        ("tags", nove.float32, [0, 1]),
    ],
)
def test_targets(target, dtype, first):
    _, y = TableDataset(COLUMNS | {"tags": [[0, 1]] * 5, "x": [0] * 5}, target, ["x"])[0]
    assert (y.dtype, y.tolist()) == (dtype, first)


def test_a_second_table_takes_the_firsts_columns_classes_and_categories():
    train = TableDataset(COLUMNS, "kind", categorical=["new"])
    assert train.feature_names == ["size", "rooms", "new=False", "new=True"]
    other = {name: values[:1] for name, values in reversed(COLUMNS.items())}
    val = TableDataset(other, like=train)
    assert [part.tolist() for part in val[0]] == [[0.5, 1, 0, 1], 2]
    check_alike(random_split(train, [3, 2])[0], val)
    with pytest.raises(ArgumentError, match=r"classes differ.*like=train"):
        check_alike(train, TableDataset(other, "kind"))
    with pytest.raises(ArgumentError, match="'kind' has 'barn' in row 0"):
        TableDataset(other | {"kind": ["barn"]}, like=train)
    del other["kind"]
    assert len(TableDataset(other, like=train)[0]) == 1
    with pytest.raises(DTypeError, match="gives floats"):
        TableDataset({"x": [0], "y": [1.0]}, like=TableDataset({"x": [0], "y": [1]}, "y"))
    sizes = TableDataset(COLUMNS, "size", ["rooms"])
    assert TableDataset({"size": [2], "rooms": [1]}, like=sizes)[0][1].dtype == nove.float32


def test_declared_categories_hold_in_each_part_of_a_table():
    table = frame(COLUMNS).astype({"kind": "category"})
    for part in (
        table[:1],
        pa.Table.from_pandas(table[:1]),
        hub(COLUMNS).class_encode_column("kind"),
    ):
        data = TableDataset(part, "kind")
        assert (data.classes, data[0][1].item()) == (["NA", "flat", "hut"], 2)
        assert TableDataset(part, "size")[0][0].tolist() == [1, 1, 0, 0, 1]


@pytest.mark.parametrize(
    ("table", "error", "message"),
    [
        ({"x": ["1", "oops"], "y": [0, 1]}, DTypeError, "'x' has 'oops' in row 1.*categorical="),
        ({"x": [1, 2, 3], "y": ["1.5", "2.5", "-"]}, DTypeError, "'y' has '-' in row 2"),
        ({"x": [1, 1e40], "y": [0, 1]}, ArgumentError, r"'x' has 1e\+40 in row 1"),
        ({"x": [[1], [1, 2]], "y": [0, 1]}, ShapeError, r"'x' .* \(2,\) in row 1"),
        ({"x": [1, 2], "y": ["a", 1]}, DTypeError, "'y' holds int and str"),
        ({"x": [1, 2], "y": [0]}, ShapeError, "one length"),
        ({"x": [1], "y ": [0]}, ArgumentError, "Did you mean 'y '"),
        ({"y": [0]}, ArgumentError, "no features"),
        (pd.DataFrame([[1, 2, 3]], columns=list("xxy")), ArgumentError, "2 columns named 'x'"),
        (pd.DataFrame({"x": pd.to_datetime(["2020"]), "y": 0}), DTypeError, "'x' .* row 0"),
        ([[1, 2]], DTypeError, "not list"),
    ],
)
def test_refusals(table, error, message):
    with pytest.raises(error, match=message):
        TableDataset(table, "y")


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbfx,y\r\n1.5,a b\r\n\r\n",
        b'x; y\n1.5; "a b"',
        b"\tx\ty\n0\t1.5\ta b\n",
        b"x,y,\r1.5,a b,\r",
        "x\ty\r\n1.5\ta b\r\n".encode("utf-16"),
        gzip.compress(b"x,y\n1.5,a b\n", mtime=0),
    ],
)
def test_csv_as_programs_save_it(data, tmp_path):
    (tmp_path / "t").write_bytes(data)
    table = TableDataset(tmp_path / "t", "y")
    assert (table.classes, table[0][0].tolist()) == (["a b"], [1.5])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"x,y\n1,2\n3\n", "Line 3 .* 1 fields"),
        (b'x,y\n1,"2\n', "is not CSV"),
        (b"x,y\n1,caf\xe9\n", "UTF-8"),
        (b"", "no columns"),
        (b"PAR1 and no more", "as Parquet"),
    ],
)
def test_a_bad_file(data, message, tmp_path):
    (tmp_path / "t").write_bytes(data)
    with pytest.raises(ArgumentError, match=message):
        TableDataset(tmp_path / "t", "y")


@pytest.mark.parametrize("kind", [*TYPED, csv])
def test_a_loader_gives_a_tables_rows_as_dicts(kind, tmp_path):
    table = kind(COLUMNS, tmp_path)
    (batch,) = DataLoader(table, 5)
    assert {name: list(values) for name, values in batch.items()} == COLUMNS
    assert (batch["size"].dtype, batch["rooms"].dtype) == (nove.float32, nove.int64)
    rows = next(iter(DataLoader(table, 2, collate_fn=list)))
    assert rows[1] == {name: values[1] for name, values in COLUMNS.items()}
    (part,) = DataLoader(random_split(table, [3, 2])[1], 5)
    assert (part["rooms"] - part["size"]).tolist() == [0.5, 0.5]


@pytest.mark.parametrize("kind", [*TYPED, lambda columns, _: hub(columns).with_format("numpy")])
def test_lists_become_a_matrix(kind, tmp_path):
    (batch,) = DataLoader(kind(LISTS, tmp_path), 3)
    assert (batch["ids"].dtype, batch["ids"].tolist()) == (nove.int64, LISTS["ids"])


def test_rows_that_do_not_stack_are_named():
    with pytest.raises(ShapeError, match=r"'ids' .* \(1,\) in row 1.*collate_fn"):
        list(DataLoader({"ids": [[1, 2], [3]]}, 2))
    with pytest.raises(ArgumentError, match="'n' has no value in row 1"):
        list(DataLoader({"n": [1, None]}, 2))


def test_what_pytorch_takes_gives_what_pytorch_gives():
    (batch,) = DataLoader(hub(LISTS), 3)
    assert [each.tolist() for each in batch["ids"]] == np.transpose(LISTS["ids"]).tolist()
    assert list(DataLoader({"a": "x", "b": "y"}, 2, sampler=["b", "a"])) == [["y", "x"]]
    assert list(DataLoader({0: "x", 1: "y"}, 2)) == list(DataLoader("xy", 2)) == [["x", "y"]]


def test_samplers_and_joins_count_a_tables_rows(tmp_path):
    for table in COLUMNS, str(csv(COLUMNS, tmp_path)):
        (batch,) = DataLoader(table, 2, sampler=WeightedRandomSampler([0, 0, 0, 0, 1], 2))
        assert batch["rooms"].tolist() == [5, 5]
        with pytest.raises(ArgumentError, match=r"range\(5\)"):
            DataLoader(table, sampler=RandomSampler(table))
        (batch,) = DataLoader(ConcatDataset([table, frame(COLUMNS)]), 10)
        assert batch["rooms"].tolist() == COLUMNS["rooms"] * 2


def test_a_table_resumes_with_workers():
    table = pd.DataFrame({"n": range(20)}, index=range(40, 0, -2))
    loader, twin = (DataLoader(table, 3, shuffle=True, num_workers=n) for n in (0, 2))
    batches = iter(loader)
    start = next(batches)["n"].tolist()
    twin.load_state_dict(loader.state_dict())
    rest = [n for batch in twin for n in batch["n"].tolist()]
    assert rest == [n for batch in batches for n in batch["n"].tolist()]
    assert sorted(start + rest) == list(range(20))


def test_csv_imports_no_table_library(tmp_path):
    code = (
        f"import sys, nove; nove.data.TableDataset({str(csv(COLUMNS, tmp_path))!r}, 'kind');"
        "assert not {'pandas', 'pyarrow', 'datasets'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
