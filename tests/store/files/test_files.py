import json
import os
import random
import resource
import shutil
import sys
from argparse import Namespace
from collections import Counter, OrderedDict, defaultdict
from pathlib import Path

import numpy as np
import pytest
import xxhash
from safetensors import deserialize, safe_open

import nove
from nove import nn
from nove.store.files import reader, shards
from nove.store.files.format import DTYPES, MAX_HEADER_BYTES
from tests.store.models import bits, classifier, store_of, tied

GOLDEN = Path(__file__).parents[1] / "golden"


def framed(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def test_odd_layouts_shapes_and_every_dtype_come_back(tmp_path, device):
    grid = nove.arange(24.0).reshape(4, 6).to(device)
    tensors = {"transposed": grid.T, "sliced": grid[1:, ::2], "scalar": grid[1, 1]}
    tensors |= {"empty": grid.new_zeros(0), "also_empty": grid.new_zeros(0)}
    for code, dtype in DTYPES.items():
        where = "cpu" if code.startswith("F8") else device  # CuPy has no float8
        tensors[code] = nove.from_numpy(np.arange(3).astype(dtype)).to(where)
    path = store_of(tensors).save(tmp_path)
    assert reader.open_path(path).notes.tied == {}
    store = store_of({name: nove.zeros_like(tensor) for name, tensor in tensors.items()})
    store.load(path)
    assert bits(store) == bits(tensors)


def test_the_file_is_what_the_format_page_says(tmp_path):
    store = tied()
    with safe_open(store.save(tmp_path), "numpy") as file:
        metadata, weight = file.metadata(), file.get_tensor("model.embed.weight")
    entry = json.loads(metadata.pop("nove"))
    assert (metadata, entry["version"], entry["root"]) == ({"format": "pt"}, 1, "model")
    assert entry["tied"] == {"model.head.weight": "model.embed.weight"}
    described = b"\0".join([b"model.embed.weight", b"F32", b"6,2", weight.tobytes()])
    assert entry["checksums"]["model.embed.weight"] == xxhash.xxh3_64_hexdigest(described)


def test_a_newer_version_is_refused_by_number(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("nove.store.files.format.VERSION", 7)
        path = tied().save(tmp_path)
    with pytest.raises(nove.StoreError, match="version 7"):
        tied().load(path)


def test_a_flipped_version_digit_is_damage(tmp_path):
    path = tied().save(tmp_path)
    path.write_bytes(path.read_bytes().replace(b'version\\":1', b'version\\":9'))
    with pytest.raises(nove.CorruptFileError, match="damaged"):
        tied().load(path)


def golden_store(scale):
    weight = nn.Parameter(nove.arange(6.0).reshape(2, 3) * scale)
    half, steps = (nove.tensor([1.5, -2]) * scale).bfloat16(), nove.tensor(7 * scale)
    return store_of({"embed.weight": weight, "head.weight": weight, "half": half, "steps": steps})


@pytest.mark.parametrize("name", ["store.safetensors", "shards"])
def test_version_1_stores_open(name):
    store = golden_store(0)
    store.load(GOLDEN / "v1" / name)
    assert bits(store) == bits(golden_store(1))


def test_version_1_nested_files_open():
    loaded = nove.load(GOLDEN / "v1" / "nested.safetensors")
    assert loaded["state"].pop(0).tolist() == [1.0, 2.0]
    assert loaded.pop("array").tolist() == [0, 1]
    plain = [None, True, "é", (0.9, -nove.inf), b"\0", nove.float16, nove.device("cpu")]
    assert loaded == {"state": {}, "plain": plain}


def typed_values():
    """What golden/types-1.safetensors holds."""
    ordered = OrderedDict(size=nove.Size([2, 3]))
    ordered._metadata = {"": {"version": 2}}
    return [
        ordered,
        OrderedDict(a=1),
        Counter({np.int16(3): 2}),
        defaultdict(list, a=[np.float32(0.5), np.True_, np.str_("b")]),
        (np.datetime64("2020-01-02T03:04", "m"), np.timedelta64(5, "10ms")),
        nove.tensor([2.0, 1.0]).sort(),
        nn.Parameter(nove.ones(1), requires_grad=False),
        nn.Buffer(nove.ones(1), persistent=False),
    ]


def test_the_first_files_with_subtypes_and_times_open():
    loaded, wanted = nove.load(GOLDEN / "types-1.safetensors"), typed_values()
    assert [(type(x), repr(x)) for x in loaded] == [(type(x), repr(x)) for x in wanted]
    assert loaded[0]._metadata == wanted[0]._metadata
    assert not loaded[-2].requires_grad and not loaded[-1].persistent


def test_the_first_files_with_arguments_paths_sets_and_queues_open():
    args, *others = nove.load(GOLDEN / "types-2.safetensors")
    assert args == Namespace(lr=0.1, data=Path("a/b"))
    assert repr(others) == "[{1}, frozenset({'a'}), deque([2], maxlen=3)]"


def test_other_writers_files_load(shared_data):
    files = sorted((shared_data / "safetensors").glob("*/*.safetensors"))
    assert len(files) >= 14
    for file in files:
        expected = {
            key: (DTYPES[info["dtype"]], tuple(info["shape"]), bytes(info["data"]))
            for key, info in deserialize(file.read_bytes())
        }
        loaded = nove.load(file)
        store = store_of({key: nove.zeros_like(tensor) for key, tensor in loaded.items()})
        store.load(file)
        assert bits(store) == bits(loaded) == expected, file


def test_another_writers_shards_load(shared_data):
    whole = nove.load(shared_data / "safetensors/dtypes/model.safetensors")
    store = store_of({key: nove.zeros_like(tensor) for key, tensor in whole.items()})
    store.load(shared_data / "safetensors/sharded")
    assert bits(store) == bits(whole)


def test_null_metadata_and_unaligned_offsets(tmp_path):
    flag = {"dtype": "U8", "shape": [], "data_offsets": [0, 1]}
    value = {"dtype": "F64", "shape": [1], "data_offsets": [1, 9]}
    header = {"__metadata__": None, "flag": flag, "value": value}
    (tmp_path / "x").write_bytes(framed(header, b"\1" + np.float64(2.5).tobytes()))
    assert nove.load(tmp_path / "x")["value"].tolist() == [2.5]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><html></html>", "HTML page.*Download"),
        (b"PK\x03\x04" + bytes(26) + b"archive/data.pkl", "PyTorch's files.*cut short"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19", "PyTorch file.*cut short"),
        (b"tjgg\3\0\0\0" + bytes(20), "GGML"),
        (b"", "empty.*again"),
        (b"hello, world", "not a safetensors file"),
        (framed({"w": {"dtype": "U8", "shape": [2], "data_offsets": [0, 2]}}, b"1"), "cut short"),
        (framed({"w": {"dtype": "U8", "shape": [1] * 99, "data_offsets": [0, 1]}}, b"1"), "imposs"),
        ((MAX_HEADER_BYTES + 1).to_bytes(8, "little") + b"{}", "limit is 100,000,000"),
        (framed(b'{"a":' * 100_000), "damaged"),
        (framed({"__metadata__": {"nove": "[" * 100_000}}), "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_something_else_is_named(tmp_path, content, cause):
    path = tmp_path / "model.safetensors"
    path.write_bytes(content)
    with pytest.raises(nove.CorruptFileError, match=f"{path} .*{cause}"):
        store_of({"w": nove.zeros(2).byte()}).load(tmp_path)


def test_control_characters_in_names_are_escaped():
    with pytest.raises(nove.MismatchError) as caught:
        tied().transfer({"\x1b[2Jbias": nove.ones(2)})
    assert "\x1b" not in str(caught.value)


def test_saving_over_a_loaded_file_harms_neither(tmp_path):
    saved, store, other = classifier(), classifier(), classifier()
    path = saved.save(tmp_path)
    store.load(path)
    loaded = nove.load(path)
    other.save(tmp_path)
    assert list(bits(loaded).values()) == list(bits(store).values()) == list(bits(saved).values())
    loaded["model.head.bias"].zero_()
    store.load(path)
    assert bits(store) == bits(other)


def test_no_stale_file_outlives_a_save(tmp_path):
    (tmp_path / "model-notes.txt").touch()
    neighbour = classifier(name="model-2").save(tmp_path, 40)
    others = set(tmp_path.iterdir())
    for size in [40, None, 40, 90, None]:
        saved, store = classifier(), classifier()
        path = saved.save(tmp_path, size)
        parts = set(shards.read_index(path).values()) if size else set()
        assert {file.name for file in set(tmp_path.iterdir()) - others} == {path.name, *parts}
        store.load(tmp_path)
        assert bits(store) == bits(saved)
    assert len(nove.load(neighbour)) == 5


@pytest.mark.parametrize("name", ["../x.safetensors", "/x.safetensors", "a/../../x", "", 3])
def test_an_index_cannot_reach_outside_its_folder(tmp_path, name):
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"w": name}}))
    with pytest.raises(nove.CorruptFileError, match="not in its folder"):
        tied().load(tmp_path)


def test_symbolic_links_work(tmp_path):
    saved, store = classifier(), classifier()
    (tmp_path / "snapshot").mkdir()
    for number, file in enumerate(list(saved.save(tmp_path / "blobs", 40).parent.iterdir())):
        shutil.move(file, file.with_name(str(number)))
        os.symlink(f"../blobs/{number}", tmp_path / "snapshot" / file.name)
    store.load(tmp_path / "snapshot")
    assert bits(store) == bits(saved)


def test_shards_of_two_saves_do_not_mix(tmp_path):
    ours, theirs = (sorted(tied().save(tmp_path / n, 8).parent.glob("model-*")) for n in "ab")
    shutil.copy(theirs[0], ours[0])
    with pytest.raises(nove.CorruptFileError, match="one save"):
        tied().load(tmp_path / "a")


def test_shard_sizes():
    sizes = [7, "2GB", "1.5 kb", "2MiB"]
    assert list(map(shards.parse_size, sizes)) == [7, 2 * 10**9, 1500, 2**21]
    for size in 0, -1, "big", True:
        with pytest.raises(ValueError, match="max_shard_size"):
            shards.parse_size(size)


def damaged_versions(data, rng, count):
    for _ in range(count):
        yield data[: rng.randrange(len(data))]
        for _ in range(3):
            flipped = bytearray(data)
            flipped[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
            yield bytes(flipped)


@pytest.mark.parametrize("max_shard_size", [None, 8])
def test_damage_is_refused_or_harmless(tmp_path, max_shard_size):
    saved, store, rng, refused = tied(), tied(), random.Random(0), 0
    saved.save(tmp_path, max_shard_size)
    files, start = sorted(tmp_path.iterdir()), store.snapshot()
    for file in files:
        whole = file.read_bytes()
        for data in damaged_versions(whole, rng, 330 // len(files)):
            with file.open("r+b") as opened:
                opened.write(data)
                opened.truncate()
            try:
                store.load(tmp_path)
            except (nove.StoreError, FileNotFoundError):
                refused += 1
                assert bits(store) == bits(start)
            else:
                assert bits(store) == bits(saved)
                store.transfer(start)
        file.write_bytes(whole)
    assert refused > 1000


@pytest.mark.parametrize("which", range(4))
def test_damage_in_any_of_several_large_tensors_is_named(tmp_path, monkeypatch, which):
    monkeypatch.setattr("nove.store.files.parallel.get_num_threads", lambda: 3)
    tensors = {f"t{n}": nove.full((1 << 18,), float(n)) for n in range(4)}
    path = tmp_path / "large.safetensors"
    nove.save(tensors, path)
    assert all(nove.equal(tensors[name], x) for name, x in nove.load(path).items())
    data = bytearray(path.read_bytes())
    data[-1 - (3 - which << 20)] ^= 1
    path.write_bytes(data)
    with pytest.raises(nove.CorruptFileError, match=rf"checksum for 't{which}'\.$"):
        nove.load(path)


@pytest.mark.parametrize("name", ["a.json", "a.safetensors.index.json", "a", "a.pt"])
def test_a_file_loads_whatever_it_is_called(tmp_path, name):
    nove.save({"a": 1}, tmp_path / name)
    assert nove.load(tmp_path / name) == {"a": 1}


def test_more_shards_than_descriptors(tmp_path):
    saved = store_of({f"t{n}": nove.full((2,), float(n)) for n in range(300)})
    store = store_of({f"t{n}": nove.zeros(2) for n in range(300)})
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        store.load(saved.save(tmp_path, 8))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert bits(store) == bits(saved)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_file_is_mapped_read_only_and_while_an_array_needs_it(tmp_path):
    nove.save({"w": nove.ones(3)}, path := tmp_path / "a")
    array, maps = reader.open_path(path).tensors["w"].array(), Path("/proc/self/maps")
    path.unlink()
    assert array.tolist() == [1, 1, 1] and str(path) in maps.read_text()
    with pytest.raises(ValueError, match="WRITEABLE"):
        array.flags.writeable = True
    del array
    assert str(path) not in maps.read_text()


@pytest.mark.parametrize("use", ["save", "load"])
def test_a_save_under_a_new_name_names_the_file_left_behind(tmp_path, use):
    nn.Linear(1, 1).store.save(tmp_path)
    net, wrapper = nn.Linear(1, 1), nn.Module()
    getattr(net.store, use)(tmp_path)
    wrapper.net = net
    with pytest.warns(UserWarning, match=r"net\.safetensors.*model\.safetensors"):
        net.store.save(tmp_path)
    net.store.save(tmp_path / "other")
    net.store.save(tmp_path / "model.safetensors")


def test_a_part_is_saved_beside_its_model_with_no_warning(tmp_path):
    model = nn.Module()
    model.net = nn.Linear(1, 1)
    files = {model.store.save(tmp_path), model.net.store.save(tmp_path)}
    assert files == set(tmp_path.iterdir()) and len(files) == 2
