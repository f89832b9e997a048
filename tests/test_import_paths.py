"""The names that nove shows, the paths that it answers to, and those that it puts in a pickle."""

import importlib.util
import inspect
import io
import pickle
import subprocess
import sys
import typing
import zipfile
from operator import attrgetter
from pathlib import Path

import pytest

import nove
from nove.compat.paths import ALIASES, FILES, PICKLED, PUBLIC, SPELLINGS
from tests.golden import record_release as record
from tests.public import NAMESPACES
from tests.released import find

LASTING = {*NAMESPACES, *PICKLED}
GOLDEN = Path(__file__).parent / "golden"


def run(code):
    """What `code` prints in a process that has imported nothing."""
    return subprocess.check_output([sys.executable, "-c", code], text=True).split()


def public(wanted):
    """The public things that `wanted` accepts."""
    modules = map(importlib.import_module, NAMESPACES)
    things = (getattr(module, name) for module in modules for name in module.__all__)
    return [thing for thing in things if wanted(thing)]


def internal_paths(value):
    """The names in a pickle of `value` that a move of a file would break: add them to PICKLED."""
    found = set()

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith("nove") and module not in LASTING:
                found.add(f"{module} {name}")
            return super().find_class(module, name)

    Reader(io.BytesIO(pickle.dumps(value))).load()
    return ", ".join(sorted(found))


def test_the_tables_list_every_documented_namespace():
    assert set(NAMESPACES) <= {*PUBLIC.split(), *ALIASES}


@pytest.mark.parametrize("path", [*ALIASES, *PICKLED])
def test_every_name_in_the_tables_exists(path):
    module = importlib.import_module(path)
    assert [name for name in module.__all__ if not hasattr(module, name)] == []
    assert not hasattr(module, "absent")


def test_a_public_class_or_function_pickles_under_a_public_name():
    things = public(lambda thing: inspect.isclass(thing) or inspect.isfunction(thing))
    things += [each for each in vars(nove.Tensor).values() if inspect.isfunction(each)]
    assert internal_paths(things) == ""
    for protocol in range(2, pickle.HIGHEST_PROTOCOL + 1):
        assert pickle.loads(pickle.dumps(things, protocol)) == things
    assert b"cnove.nn\nLinear\n" in pickle.dumps(nove.nn.Linear, 2)


@pytest.mark.parametrize("rows", [record.ROWS, record.ROWS_IN_USE], ids=["new", "in use"])
def test_a_pickle_of_any_object_names_no_internal_path(rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record.write_data_sets()
    assert internal_paths([record.make(making) for making, _ in rows]) == ""


def test_nor_does_an_old_pickle_when_it_is_pickled_again():
    for path in GOLDEN.glob("*/pickles*.zip"):
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if name.endswith(".pickle")]
            assert internal_paths([pickle.loads(archive.read(name)) for name in names]) == ""


def test_a_new_process_loads_a_pickle_without_importing_nove_first(tmp_path):
    model = record.altered(record.model("llama"), "int8", "*.q_proj")
    values = model, record.averaged(), nove.amp.GradScaler("cpu"), record.trainer(1)
    (file := tmp_path / "values").write_bytes(pickle.dumps(values))
    code = f"import pickle; print(len(pickle.load(open({str(file)!r}, 'rb'))))"
    assert run(code) == ["4"]


def test_type_hints_of_public_classes_can_be_evaluated():
    for kind in public(inspect.isclass):
        if not issubclass(kind, nove.Tensor):  # whose hints name what imports it
            typing.get_type_hints(kind)
    assert typing.get_type_hints(nove.nn.Linear)["store"] is nove.ParamStore
    assert "def forward" in inspect.getsource(nove.nn.Linear.forward)


@pytest.mark.parametrize("namespace", NAMESPACES)
def test_a_namespace_lists_no_internal_module(namespace):
    import nove.cli.main
    import nove.compiler.trace  # noqa: F401

    module = importlib.import_module(namespace)
    listed = [name for name in dir(module) if not name.startswith("__")]
    assert listed == sorted(module.__all__)
    modules = filter(inspect.ismodule, (getattr(module, name) for name in listed))
    assert {each.__name__ for each in modules} <= {*NAMESPACES, *ALIASES}


@pytest.mark.parametrize(
    "code",
    [
        "import nove.utils.data; found = nove.utils.data.DistributedSampler",
        "import nove; found = nove.utils.data.distributed.DistributedSampler",
        "from nove.utils.data.distributed import DistributedSampler as found",
        "from nove.utils.data import *; found = DistributedSampler",
    ],
)
def test_each_way_of_importing_a_pytorch_path_works(code):
    assert run(f"{code}; print(found.__module__)") == ["nove.distributed"]


def test_a_pytorch_path_loads_its_source_only_when_it_is_used():
    loaded = run("import sys, nove.nn.parallel, nove.utils.data; print(*sys.modules)")
    assert not {"nove.distributed", "nove.data"}.intersection(loaded)
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("nove.utils.absent")


def test_store_load_is_the_function_though_a_package_has_its_name():
    code = "import nove.store.load.stages, nove; print(nove.store.load is nove.load)"
    assert run(code) == ["True"]
    assert inspect.isfunction(find("nove.store:load"))


def test_pytorchs_files_and_single_names_lead_somewhere():
    for namespace, paths in FILES.items():
        module = importlib.import_module(namespace)
        name = next(name for name in module.__all__ if inspect.isclass(getattr(module, name)))
        for path in paths.split():
            assert getattr(attrgetter(path)(nove), name) is getattr(module, name)
    for target, names in SPELLINGS.items():
        assert all(attrgetter(name)(nove) is find(target) for name in names.split())


def test_the_names_that_published_code_uses_most_exist():
    _, *lines = Path(__file__).with_name("pytorch_names.txt").read_text().splitlines()
    absent = []
    for path, names in (line.split(":") for line in lines):
        is_class = path.rpartition(".")[2][0].isupper()
        holder = attrgetter(path[5:])(nove) if is_class else importlib.import_module(path)
        absent += [f"{path}.{name}" for name in names.split() if not hasattr(holder, name)]
    assert absent == []


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("nove.sparse", AttributeError),
        ("nove.nn.functional.absent", AttributeError),
        ("nove.utils.data.absent", AttributeError),
        ("import nove.nn.absent", ModuleNotFoundError),
        ("from nove.nn.functional import absent", ImportError),
    ],
)
def test_a_missing_name_points_to_the_page(code, error):
    with pytest.raises(error, match=r"(sparse.*dense|absent).*Coming from PyTorch"):
        exec(code, {"nove": nove})
    assert importlib.util.find_spec("nove.absent") is None
