import io
import json
import os
import pickle
import subprocess
import sys
import warnings
import zipfile
from collections import OrderedDict

import ml_dtypes
import numpy as np
import pytest

import nove
from nove import nn
from nove.store import Placeholder, open_source
from tests.store.formats import samples
from tests.store.formats.samples import GOLDEN
from tests.store.models import Counting, bits, store_of

each_form = pytest.mark.parametrize("form", ["zip", "older"])


@pytest.fixture(scope="module", params=["golden", pytest.param("fresh", marks=pytest.mark.parity)])
def folder(request, tmp_path_factory):
    """The committed files, or the same ones as the installed PyTorch writes them."""
    if request.param == "golden":
        return GOLDEN
    samples.write(fresh := tmp_path_factory.mktemp("pytorch"))
    return fresh


def zeroed(model):
    for tensor in model.state_dict().values():
        tensor.detach().fill_(7)
    return model


@each_form
def test_every_dtype(folder, form):
    wanted = samples.every_dtype(nove, samples.DTYPES if form == "zip" else samples.OLDER_DTYPES)
    path = folder / f"dtypes-{form}.pt"
    store = store_of({name: nove.zeros_like(tensor) for name, tensor in wanted.items()})
    store.load(path)
    assert bits(store) == bits(nove.load(path)) == bits(open_source(path)) == bits(wanted)


@each_form
def test_views_and_ties_share_their_memory(folder, form):
    path = folder / f"views-{form}.pt"
    loaded, wanted = nove.load(path), samples.views(nove)
    assert bits(open_source(path)) == bits(wanted)
    assert open_source(path).tied == {"tied": "weight"}
    for tensors in loaded, wanted:
        tensors["grid"].neg_()
        tensors["tied"].add_(1)
    assert bits(loaded) == bits(wanted)
    for name, tensor in wanted.items():
        found = loaded[name]
        assert (type(found), found.requires_grad) == (type(tensor), tensor.requires_grad)
    product = (loaded["tracked"] * loaded["sliced"]).sum()
    loaded["scalar"].zero_()
    with pytest.raises(nove.errors.AutogradError):
        product.backward()


@each_form
def test_plain_values_come_back_as_themselves(folder, form):
    loaded = nove.load(folder / f"values-{form}.pt")
    assert repr(loaded) == repr(samples.plain_values(nove))
    assert loaded["arrays"][0].flags.writeable


@each_form
def test_lightnings_layout_loads_and_runs_no_code(folder, form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path, model = folder / f"lightning-{form}.pt", zeroed(samples.network(nove))
    with pytest.raises(nove.MismatchError, match=r'prefix="state_dict\.net"'):
        model.store.load(path)
    model.store.transfer(path, prefix="state_dict.net")
    assert bits(model.store) == bits(samples.network(nove).store)
    state = nove.load(path, weights_only=False)
    optimizer = nove.optim.SGD(model[0].parameters(), 0.1)
    schedule = nove.optim.lr_scheduler.MultiStepLR(optimizer, [9])
    optimizer.load_state_dict(state["optimizer_states"][0])
    schedule.load_state_dict(state["lr_schedulers"][0])
    assert optimizer.state[model[0].bias]["momentum_buffer"].tolist() == [1, 1]
    assert schedule.milestones == {2: 1} and state["epoch"] == 3
    assert state["hyper_parameters"]["stage"].name.endswith(".Stage")
    assert repr(state["marker"]) == "<Placeholder for posix.mkdir>"
    with pytest.raises(AttributeError, match="runs no code"):
        state["hyper_parameters"]["stage"].value  # noqa: B018
    assert os.listdir() == []


@pytest.mark.parity
@each_form
def test_pytorch_itself_would_create_the_marker(form, tmp_path, monkeypatch):
    import torch

    monkeypatch.chdir(tmp_path)
    torch.save(samples.Marker(), "a.pt", _use_new_zipfile_serialization=form == "zip")
    assert isinstance(nove.load("a.pt"), Placeholder) and os.listdir() == ["a.pt"]
    torch.load("a.pt", weights_only=False)
    assert os.path.isdir("marker")


def test_a_whole_model_gives_its_state_dict(folder):
    wanted, model = samples.network(nove), zeroed(samples.network(nove))
    model.store.load(folder / "model-zip.pt")
    loaded = nove.load(folder / "model-zip.pt")
    assert bits(model.store) == bits(loaded.state_dict()) == bits(wanted.store)
    with pytest.raises(AttributeError, match=r"Sequential.*state_dict\(\)"):
        loaded.eval()


def test_loading_imports_nothing_that_a_file_names():
    code = "import sys, nove; nove.load(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, GOLDEN / "lightning-zip.pt"])
    assert not {b"torch", b"tests"}.intersection(modules.split())


def test_map_location(device):
    path, seen = GOLDEN / "views-zip.pt", []

    def function(storage, location):
        seen.append(location)
        return storage.to(device)

    for given in device, nove.device(device), {"cuda:1": device}, function:
        loaded = nove.load(path, given, pickle, mmap=True)
        assert {tensor.device for tensor in loaded.values()} == {nove.zeros(1).to(device).device}
        assert bits(loaded) == bits(samples.views(nove))
    assert seen == ["cuda:1"]
    assert nove.load(path, lambda storage, location: None)["grid"].device.type == "cpu"
    with pytest.raises(ValueError, match="map_location"):
        nove.load(path, 0.5)


def rezipped(path, change=lambda name, data: data, compression=zipfile.ZIP_STORED):
    with (
        zipfile.ZipFile(path) as old,
        zipfile.ZipFile(file := io.BytesIO(), "w", compression) as new,
    ):
        for name in old.namelist():
            if (data := change(name, old.read(name))) is not None:
                new.writestr(name, data)
    file.seek(0)
    return file


def test_a_file_that_was_zipped_again_or_written_on_a_big_endian_machine():
    def swapped(name, data):
        if "/data/" in name:
            return np.frombuffer(data, "f4").byteswap().tobytes()
        return b"big" if name.endswith("byteorder") else data

    for options in {"compression": zipfile.ZIP_DEFLATED}, {"change": swapped}:
        file = rezipped(GOLDEN / "views-zip.pt", **options)
        assert bits(nove.load(file)) == bits(open_source(file)) == bits(samples.views(nove))


def test_only_the_header_is_read_at_first():
    grown = (100_000).to_bytes(4, "little")

    def change(name, data):
        if name.endswith("data/0"):
            return data.ljust(400_000, b"\0")
        return data.replace(b"K\x18t", b"J" + grown + b"t") if name.endswith(".pkl") else data

    file = Counting(rezipped(GOLDEN / "views-zip.pt", change).getvalue())
    assert open_source(file).info("grid") == ((4, 6), nove.float32)
    assert file.count < 20_000


def test_damage_is_found_and_changes_nothing(tmp_path):
    data, model = (GOLDEN / "model-zip.pt").read_bytes(), zeroed(samples.network(nove))
    before, weight = bits(model.store), bits(samples.network(nove).store)["0.weight"][2]
    cases = {
        "wrong checksum for '0.weight'": data.replace(weight, weight[::-1]),
        "data.pkl' has a wrong checksum": data.replace(b"running_var", b"running_vaz"),
        "cut short": data[:-30],
        "is missing": rezipped(io.BytesIO(data), lambda n, d: None if n[-2:] == "/0" else d).read(),
        "is cut short": (GOLDEN / "views-older.pt").read_bytes()[:-1],
        "Unpack it": rezipped(io.BytesIO(data), lambda n, d: None if ".pkl" in n else d).read(),
    }
    for message, damaged in cases.items():
        (tmp_path / "a.pt").write_bytes(damaged)
        for load in nove.load, model.store.load:
            with pytest.raises(nove.CorruptFileError, match=message):
                load(tmp_path / "a.pt")
    assert bits(model.store) == before


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_plain_pickles(protocol):
    values = samples.plain_values(nove) | {"torch": None}
    values["more"] = [np.ones((2, 3, 4), ml_dtypes.bfloat16), np.ones((2, 3, 4)).swapaxes(0, 1)]
    assert repr(nove.load(io.BytesIO(pickle.dumps(values, protocol)))) == repr(values)
    others = [np.array([None]), np.zeros(1, "i4,i4"), np.ma.array([1]), Counting, 10**700]
    loaded = nove.load(io.BytesIO(pickle.dumps([np.arange(2, dtype=">i4"), *others], protocol)))
    assert loaded[0].tolist() == [0, 1] and all(isinstance(x, Placeholder) for x in loaded[1:])


def test_what_a_placeholder_holds_is_not_looked_at():
    node = Counting()
    node.parent = node
    assert nove.load(io.BytesIO(pickle.dumps([node, 1])))[1] == 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b")" + b"\x85" * 100, "100 levels"),
        (b"})" + b"\x85" * 10_000 + b"Ns", "100 levels"),
        (b"]q\0h\0a", "contains itself"),
        (b"N" + b"q\0h\0\x86" * 60, "limit of 1,000,000 values"),
        (b"\x8e" + (2**62).to_bytes(8, "little"), "cut short"),
        (b"]Nr\xff\xff\xff\xff" + b"N0" * 1000, "limit of 1,500 instructions"),
        (b"](T\0\0\x10\0" + bytes(1 << 20) + b"q\0" + b"h\0" * 200 + b"e", "8 times its size"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_limits(body, message, monkeypatch):
    if "instructions" in message:
        monkeypatch.setattr("nove.store.formats.pickles.MAX_INSTRUCTIONS", 1500)
    with pytest.raises(nove.CorruptFileError, match=message):
        nove.load(io.BytesIO(b"\x80\x02" + body + b"."))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"K\x04K\x06\x86", b"K\x05K\x06\x86", "outside its storage"),
        (b"K\x03K\x06\x86", b"J\0\0\0\x40K\x06\x86", "limit of 1,073,741,824 bytes"),
        (b"K\x06K\x01\x86", b"J\xff\xff\xff\xffK\x01\x86", "impossible"),
    ],
    ids=range(3),
)
def test_a_tensor_stays_inside_its_storage(old, new, message):
    with pytest.raises(nove.CorruptFileError, match=message):
        nove.load(io.BytesIO((GOLDEN / "views-older.pt").read_bytes().replace(old, new)))


def test_a_folder_with_one_pytorch_file_and_shards_with_an_index(tmp_path):
    (tmp_path / "training_args.bin").touch()
    (tmp_path / "best.pth").symlink_to(GOLDEN / "model-zip.pt")
    zeroed(model := samples.network(nove)).store.transfer(tmp_path)
    assert bits(model.store) == bits(samples.network(nove).store)
    weight_map = {}
    for number, name in enumerate(["views-zip.pt", "dtypes-older.pt"], 1):
        (shard := tmp_path / f"pytorch_model-0000{number}-of-00002.bin").symlink_to(GOLDEN / name)
        weight_map |= dict.fromkeys(nove.load(shard), shard.name)
    index = tmp_path / "pytorch_model.bin.index.json"
    index.write_text(json.dumps({"weight_map": weight_map}))
    wanted = samples.views(nove) | samples.every_dtype(nove, samples.OLDER_DTYPES)
    assert bits(open_source(tmp_path)) == bits(nove.load(index)) == bits(wanted)


@pytest.mark.parity
def test_what_else_pytorch_writes(tmp_path):
    import torch

    def through(value, **options):
        torch.save(value, tmp_path / "a.pt", **options)
        return nove.load(tmp_path / "a.pt")

    z, marked = torch.tensor([1 + 2j, 3 - 4j]), torch.ones(2)
    marked.note = "an attribute"
    (parameter := torch.nn.Parameter(torch.ones(2))).note = "another"
    images = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    tensors = [
        z.conj(),
        z.clone().conj().imag,
        marked,
        parameter,
        images,
        torch.nn.Buffer(torch.ones(1)),
    ]
    for options in {}, {"pickle_protocol": 5}, {"_use_new_zipfile_serialization": False}:
        assert [x.tolist() for x in through(tensors, **options)] == [x.tolist() for x in tensors]
    assert through(images).stride() == images.stride()
    assert list(open_source(tmp_path / "a.pt")) == ["tensor"]
    assert nove.load(io.BytesIO(pickle.dumps({"x": images})))["x"].tolist() == images.tolist()
    assert through(torch.nn.BatchNorm1d(1).state_dict())._metadata == {"": {"version": 2}}
    with torch.utils.serialization.config.patch("save.compute_crc32", False):
        assert through(z).tolist() == z.tolist()

    with warnings.catch_warnings(action="ignore"):
        odd = {
            "sparse tensor": torch.eye(2).to_sparse(),
            "quantised tensor": torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8),
            "meta tensor": torch.ones(2, device="meta"),
            "tensor of torch.float8_e5m2fnuz": torch.ones(2).to(torch.float8_e5m2fnuz),
        }
        for name, tensor in odd.items():
            assert through({"w": tensor, "x": 1})["w"].name == name
            with pytest.raises(nove.StoreError, match=f"'w', a {name}"):
                store_of({"w": nove.ones(2)}).load(tmp_path / "a.pt")
        whole = samples.network(torch)
        through(whole, _use_new_zipfile_serialization=False)
        torch.jit.script(whole[:2]).save(tmp_path / "script.pt")
    zeroed(model := samples.network(nove)).store.load(tmp_path / "a.pt")
    zeroed(part := samples.network(nove)[:2]).store.load(tmp_path / "script.pt")
    assert bits(model.store) == bits(samples.network(nove).store)
    assert bits(part.store) == bits(model[:2].store)


@pytest.mark.parity
@each_form
@pytest.mark.parametrize(
    "making",
    [
        "OneCycleLR(optim.AdamW(p), 0.05, 20)",
        "MultiStepLR(optim.SGD(p, 0.05, 0.9, nesterov=True), [4, 12])",
        "SequentialLR(o := optim.Adam(p, 0.02), [LinearLR(o), CosineAnnealingLR(o, 9)], [5])",
        "LambdaLR(optim.RMSprop(p, 0.01, momentum=0.5), lambda step: 0.9**step)",
    ],
)
def test_a_run_goes_on_with_pytorchs_losses(tmp_path, form, making):
    import torch

    batches = np.random.default_rng(0).normal(size=(20, 8, 5)).astype("f")

    def parts(lib):
        layers = lib.nn.Linear(4, 8, bias=False), lib.nn.BatchNorm1d(8), lib.nn.Tanh()
        model = lib.nn.Sequential(*layers, lib.nn.Linear(8, 1))
        names = {**vars(lib.optim.lr_scheduler), "optim": lib.optim, "p": model.parameters()}
        schedule = eval(making, names)
        return OrderedDict(model=model, optimizer=schedule.optimizer, schedule=schedule)

    def train(lib, state, steps):
        for batch in map(lib.tensor, batches[steps]):
            loss = lib.nn.functional.mse_loss(state["model"](batch[:, :4]), batch[:, 4:])
            state["optimizer"].zero_grad()
            loss.backward()
            state["optimizer"].step()
            state["schedule"].step()
            yield loss.item()

    theirs, ours, path = parts(torch), parts(nove), tmp_path / "last.ckpt"
    with warnings.catch_warnings(action="ignore"):
        list(train(torch, theirs, slice(8)))
        saved = {key: part.state_dict() for key, part in theirs.items()}
        torch.save(saved, path, _use_new_zipfile_serialization=form == "zip")
        expected = list(train(torch, theirs, slice(8, 20)))
    for key, state in nove.load(path).items():
        ours[key].load_state_dict(state)
    np.testing.assert_allclose(list(train(nove, ours, slice(8, 20))), expected, rtol=1e-5)


@pytest.mark.parity
def test_models_and_adapters_load_from_bin_files(tmp_path):
    import safetensors.torch
    import torch

    from tests.models.configs import GPT2

    model, ids = nove.models.build(GPT2).eval(), nove.tensor([[1, 2, 3]])
    nove.models.save(model, tmp_path)
    nn.lora.attach(model, "*.c_attn", rank=2)
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            nn.init.normal_(parameter)
    nn.lora.save(model, tmp_path / "adapter")
    for old, new in ("model", "pytorch_model"), ("adapter/adapter_model",) * 2:
        torch.save(
            safetensors.torch.load_file(tmp_path / f"{old}.safetensors"), tmp_path / f"{new}.bin"
        )
        (tmp_path / f"{old}.safetensors").unlink()
    nn.lora.load(loaded := nove.models.load(tmp_path), tmp_path / "adapter")
    assert nove.equal(loaded(ids), model(ids))
