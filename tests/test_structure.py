"""The rules of docs/architecture.md that import-linter cannot state."""

import ast
import graphlib
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SOURCE = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for folder in ("nove", "nove_cuda")
    for path in ROOT.glob(f"{folder}/**/*.py")
}
DOCUMENTED = {"_load_from_state_dict", "_modules", "_replace", "_asdict", "_fields"}
"""Public in spite of the underscore: what scripts use of PyTorch's Module, and a namedtuple's."""


@pytest.fixture(scope="module")
def trees():
    return {name: ast.parse(path.read_text("utf-8")) for name, path in SOURCE.items()}


def package_of(module):
    return ".".join(module.split(".")[: 2 if module.startswith("nove.") else 1])


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in DOCUMENTED


def is_self(node):
    return isinstance(node, ast.Name) and node.id in ("self", "cls")


def defined_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield from [node.attr] if is_self(node.value) else []


def private_uses(trees):
    """Imports of, attributes named, and overrides of another package's private names."""
    owners, classes = defaultdict(set), {}
    for module, tree in trees.items():
        for name in filter(is_private, defined_names(tree)):
            owners[name].add(package_of(module))
        classes |= {(module, c.name): c for c in tree.body if isinstance(c, ast.ClassDef)}
    for module, tree in trees.items():
        package, inherited = package_of(module), {}
        for node in ast.walk(tree):
            names = []
            if isinstance(node, ast.ImportFrom) and package_of(node.module) != package:
                if node.module in trees:
                    parts = node.module.split(".") + [alias.name for alias in node.names]
                    names = filter(is_private, parts)
                for alias in node.names:
                    if base := classes.get((node.module, alias.name)):
                        inherited[alias.asname or alias.name] = set(defined_names(base))
            elif isinstance(node, ast.Attribute):
                names = [node.attr] if package not in owners.get(node.attr, [package]) else []
            elif isinstance(node, ast.ClassDef):
                theirs = set().union(*(inherited.get(ast.unparse(b), ()) for b in node.bases))
                names = filter(is_private, theirs & set(defined_names(node)) - {"_"})
            yield from (f"{module}:{node.lineno} {name}" for name in names)


def a_cycle(trees):
    """Imports count wherever they are: in functions, and under TYPE_CHECKING."""

    def vertex(module):
        tensor = package_of(module) in ("nove.autograd", "nove.ops")
        return "the Tensor and its ops" if tensor else module

    imports = defaultdict(set)
    for module, tree in trees.items():
        for node in ast.walk(tree):
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                parent = getattr(node, "module", None)
                for alias in node.names:
                    name = f"{parent}.{alias.name}" if parent else alias.name
                    if (target := name if name in trees else parent) in trees:
                        imports[vertex(module)] |= {vertex(target)} - {vertex(module)}
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        return error.args[1]


def test_no_package_uses_anothers_private_names(trees):
    assert list(private_uses(trees)) == []


def test_no_files_import_each_other_in_a_circle(trees):
    assert a_cycle(trees) is None


OWNER = "class Base:\n    def _hook(self):\n        self._state = 1\n"


@pytest.mark.parametrize(
    "user",
    [
        "from nove.a.owner import _hook",
        "thing._state += 1",
        "from nove.a.owner import Base\nclass Own(Base):\n    def _hook(self): ...",
    ],
)
def test_each_kind_of_private_use_is_found(user):
    owner, user = ast.parse(OWNER), ast.parse(user)
    assert len(list(private_uses({"nove.a.owner": owner, "nove.b.user": user}))) == 1
    assert not list(private_uses({"nove.a.owner": owner, "nove.a.user": user}))


def test_a_circle_under_type_checking_is_found():
    one, two = "if TYPE_CHECKING:\n    from nove.a import two", "def f():\n    import nove.a.one"
    assert a_cycle({"nove.a.one": ast.parse(one), "nove.a.two": ast.parse(two)})
