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
    StackDataset,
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
    "kind": ["hut", "flat", "hut", "None", "flat"],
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


def backed_by_arrow(columns, _):
    return pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype)


def written(folder, text, name="t.csv"):
    (folder / name).write_bytes(text.encode())
    return folder / name


def arrow(columns, _):
    table = pa.table(columns)
    return pa.concat_tables([table[:2], table[2:]])


def plain(columns, _):
    return columns


TYPED = [plain, frame, nullable, backed_by_arrow, arrow, parquet]


@pytest.mark.parametrize("kind", [*TYPED, csv, hub])
def test_each_kind_of_table_gives_the_same_pairs(kind, tmp_path):
    data = TableDataset(kind(COLUMNS, tmp_path), target="kind")
    assert (data.classes, data.feature_names) == (["None", "flat", "hut"], ["size", "rooms", "new"])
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
        (pd.Index(["rooms"]), nove.float32, [1]),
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
        pa.Table.from_pandas(table[:1]).to_pandas(types_mapper=pd.ArrowDtype),
        hub(COLUMNS).class_encode_column("kind"),
    ):
        data = TableDataset(part, "kind")
        assert (data.classes, data[0][1].item()) == (["None", "flat", "hut"], 2)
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
        (pd.DataFrame({"x": 0, "y": pd.to_timedelta(["1s"])}), DTypeError, "'y' .* not a number"),
        ({"x": [1, 2], "y": ["$1,200", "$950"]}, DTypeError, "'y' .* text.*categorical="),
        ({"x": [1, 2, 3], "y": [1200, 950, "sold"]}, DTypeError, "'y' has 'sold' in row 2"),
        ({"x": pd.Series([1, 2]), "y": pd.Series([1, 0])[::-1]}, ArgumentError, "indexes"),
        (
            {"x": pd.Series(range(50_000), dtype="category"), "y": np.zeros(50_000)},
            ArgumentError,
            "'x' has 50,000 categories",
        ),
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
        b"x;y\r\n1,5;a b\r\n;\r\n;\r\n",
        b";;\r\n;x;y\r\n;1,500;a b\r\n \r\n",
        b"x, in m, net;y\r\n1,5;a b\r\n",
        b'"x\n(m; net)",y\r\n1.5,a b\r\n',
        b'"x\n(m)";y\r\n15E-1;a b\r\n',
        b",Unnamed: 0,x,y\n0,0,1.5,a b\n",
    ],
)
def test_csv_as_programs_save_it(data, tmp_path):
    (tmp_path / "t").write_bytes(data)
    (tmp_path / "t.gz").write_bytes(gzip.compress(data))
    for name in "t", "t.gz":
        table = TableDataset(tmp_path / name, "y")
        assert (table.classes, table.tensors[0].tolist()) == (["a b"], [[1.5]])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"x,y\n1,2\n3\n", "Line 3 .* 1 fields"),
        (b'x,y\n1,"2\n', "is not CSV"),
        ("x,y\n1,café\n".encode("cp1252"), "Save it as 'CSV UTF-8'"),
        ("x\ty\n1\ta\n".encode("utf-16"), "Save it as 'CSV UTF-8'"),
        (b"x,,y\n1,2,a\n", "Column 2 .* no name"),
        (b"x,x,y\n1,2,a\n", "2 columns named 'x'"),
        (b"x,y\n1,a\n,\n2,b\n", "'x' has no value in row 1"),
        (b"x,y\n1,a\n2,#N/A\n", "'#N/A' in row 1.*missing.*categorical="),
        (b"x;y\n1,5;a\n1.234;b\n", "'1.234' in row 1.*thousands.*mark is ','"),
        (b"x;y\n999;a\n1.234;b\n", "'1.234' in row 1.*thousands"),
        (b"x;y\n0.5;a\n1,234;b\n", "'1,234' in row 1.*thousands"),
        (b'x,y\n1,950\n2,"1,234"\n', "'1,234' in row 1.*thousands"),
        (b"x\ty\n1\t1,5\n2\t2,5\n", "'1,5' in row 0.*mark is '.'"),
        (b"x,y\n10,a\n007,b\n", "'007' in row 1.*leading zero"),
        (b"", "no columns"),
        (b"PAR1 and no more", "as Parquet"),
    ],
)
def test_a_bad_file(data, message, tmp_path):
    (tmp_path / "t").write_bytes(data)
    with pytest.raises((ArgumentError, DTypeError), match=message):
        TableDataset(tmp_path / "t", "y")


@pytest.mark.parametrize(("separator", "decimal"), [",.", ";,", ";.", "\t."])
def test_a_csv_file_gives_what_was_written_to_it(separator, decimal, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "float": rng.normal(size=40) * 10.0 ** rng.integers(-9, 20, 40),
            "thousandths": rng.integers(1000, 9999, 40) / 1000,
            "id": rng.integers(-(2**62), 2**62, 40),
            "zip": [f"{n:05}" for n in rng.integers(0, 20_000, 40)],
            "long id": [f"{n}{n}" for n in rng.integers(10**10, 10**11, 40)],
            "text": ["a" + "".join(rng.choice(list(',;"\t\r\n é'), 5)) + "z" for _ in range(40)],
        }
    )
    options = {"sep": separator, "decimal": decimal, "lineterminator": "\r\n"}
    table.to_csv(tmp_path / "t.csv", encoding="utf-8-sig", **options)
    reread = pd.read_csv(tmp_path / "t.csv", sep=separator)
    assert "Unnamed: 0" in reread and list(next(iter(DataLoader(reread)))) == list(table)
    rows, expected = (
        next(iter(DataLoader(each, 40, collate_fn=list))) for each in (tmp_path / "t.csv", table)
    )
    assert rows == expected


def test_a_second_csv_file_is_read_as_text_where_the_first_has_text(tmp_path):
    first = written(tmp_path, "zip,y\n007,NA\n7,1\n10,2+\n")
    train = TableDataset(first, "y", categorical=["zip", "y"])
    assert (train.feature_names, train.classes) == (
        ["zip=007", "zip=10", "zip=7"],
        ["1", "2+", "NA"],
    )
    val = TableDataset(written(tmp_path, "zip,y\n7,NA\n10,1\n"), like=train)
    assert [each.tolist() for each in val.tensors] == [[[0, 0, 1], [0, 1, 0]], [2, 0]]
    versions = TableDataset(written(tmp_path, "v\n1.1\n1.10\n"), categorical=["v"])
    assert versions.feature_names == ["v=1.1", "v=1.10"]


@pytest.mark.parametrize("partitions", [None, ["year", "y"]])
def test_parquet_gives_what_its_dataframe_gives(partitions, tmp_path):
    table = pd.DataFrame({"size": pd.Categorical(["S", "L", "S"], ["S", "M", "L"])})
    table = table.assign(floor=pd.Categorical([3, 1, 3]), year=[2020, 2021, 2022], y=[1, 2, 2])
    table.to_parquet(tmp_path / "t", partition_cols=partitions)
    read, expected = (TableDataset(each, "y") for each in (tmp_path / "t", table))
    assert (read.feature_names, read.classes) == (expected.feature_names, None)
    assert all(map(nove.equal, read.tensors, expected.tensors))


def test_ways_to_name_columns():
    table = pd.DataFrame(np.eye(4), columns=[3, 2, 1, 0])
    assert TableDataset(table, 0, {1, 2, 3}).feature_names == ["3", "2", "1"]
    with pytest.raises(ArgumentError, match="no column 7"):
        TableDataset(table, 0, {1, 7})
    levels = pd.DataFrame({("in", "x"): [1], ("out", "y"): ["a"]})
    assert TableDataset(levels, ("out", "y")).classes == ["a"]


def test_whole_numbers_that_float32_rounds():
    assert TableDataset({"time": [2**24, 2**30]}).tensors[0].tolist() == [[2**24], [2**30]]
    with pytest.warns(UserWarning, match="'time' has 16777217 in row 1.*rounds to 16777216"):
        TableDataset({"time": [0, 2**24 + 1]})


def test_datasets_that_number_their_classes_apart(tmp_path):
    train, other = (TableDataset({"x": [0, 1], "y": list(y)}, "y") for y in ("ab", "bc"))
    with pytest.raises(ArgumentError, match="classes differ"):
        check_alike(random_split(train + other, [3, 1])[0], None)
    names = ["abc", "ab", "ac"]
    for classes in names:
        for name in classes:
            (tmp_path / classes / name).mkdir(parents=True)
    folders = [nove.data.ImageFolder(tmp_path / each, allow_empty=True) for each in names]
    encoded = [hub({"y": list(each)}).class_encode_column("y") for each in names]
    for train, without_last, without_middle in folders, encoded:
        check_alike(train, without_last)
        with pytest.warns(UserWarning, match="Label 1 is 'b' in one dataset and 'c' in another"):
            check_alike(train, without_middle)


def test_a_module_of_the_users_may_be_called_datasets(monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", nove.data.datasets)
    pairs = nove.data.TensorDataset(nove.ones(2))
    check_alike(pairs, pairs)
    assert len(DataLoader(pairs)) == 2


def test_splits_and_arrays_of_datasets():
    datasets = pytest.importorskip("datasets")
    grid = datasets.Features({"x": datasets.Array2D((2, 2), "float32")})
    rows = datasets.Dataset.from_dict({"x": [[[1, 2], [3, 4]]]}, grid)
    assert TableDataset(rows)[0][0].tolist() == [1, 2, 3, 4]
    streams = datasets.IterableDatasetDict(train=rows.to_iterable_dataset())
    for splits in datasets.DatasetDict(train=rows), streams:
        for take in DataLoader, TableDataset:
            with pytest.raises(ArgumentError, match=r"splits \['train'\]"):
                take(splits)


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
    with pytest.raises(ShapeError, match=r"(?s)collate_fn.*samples' 'ids'"):
        list(DataLoader(hub({"ids": [[1, 2], [3]]}).with_format("numpy"), 2))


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
        ((batch, extra),) = DataLoader(StackDataset(table, range(5)), 5)
        assert (batch["rooms"] - extra).tolist() == [1] * 5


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
