"""The import hook that makes the modules of `paths.py`, and gives things their public paths.

Importing this file installs it, and `nove` does so before it imports any other.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, reduce
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from types import FunctionType, ModuleType
from typing import Any, ForwardRef

from nove.compat import advice
from nove.compat.paths import (
    ALIASES,
    DEFERRED,
    DEFERRED_METHODS,
    FILES,
    MOVED,
    NEIGHBOURS,
    PICKLED,
    PUBLIC,
    RENAMED,
    SPELLINGS,
)

_SOURCES = {
    path: {name: source for source, names in sources.items() for name in names.split()}
    for path, sources in (ALIASES | PICKLED).items()
}
"""For each module that has no file, where each of its names comes from."""
_EXPORTS: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
"""The reverse: for each source, the paths and names under which it is offered."""
for _path, _names in _SOURCES.items():
    for _name, _source in _names.items():
        _EXPORTS[_source].append((_path, _name))
for _source, _deferred in DEFERRED.items():
    _EXPORTS[f"nove.{_source}"] += [("nove", _name) for _name in _deferred.split()]

_PLACES = {
    f"nove.{path}": places
    for places, paths in [*MOVED.items(), *FILES.items()]
    for path in paths.split()
}
"""For a module, where to look for the names that it lacks."""
_SPELLED = {f"nove.{name}": thing for thing, names in SPELLINGS.items() for name in names.split()}
_TARGETS = RENAMED | _SPELLED
_LASTING = {*PUBLIC.split(), *_SOURCES}
_OFFERED = {
    *_LASTING,
    *(f"nove.{path}" for paths in FILES.values() for path in paths.split()),
    *(name.rpartition(".")[0] for name in _SPELLED),
}
"""The modules that a script may ask for, also as attributes of their parents."""
_KNOWN = {*_OFFERED, *_PLACES, *(name.rpartition(".")[0] for name in RENAMED)}
_OURS = {*_KNOWN, *(source for source in _EXPORTS if source.startswith("nove."))}
_OURS |= {f"nove.{source}" for source in DEFERRED_METHODS}
_HOOKED = {*_OURS, *NEIGHBOURS}
_PACKAGES = {*_OFFERED, *(path.rpartition(".")[0] for path in _OURS)}
"""`from module import name` tries a missing name as a file only if the module is a package."""


def _find(target: str) -> Any:
    """The thing called `module` or `module:attribute.attribute`."""
    path, _, attributes = target.partition(":")
    return reduce(getattr, filter(None, attributes.split(".")), import_module(path))


def _missing_name(path: str, own: Callable[[str], Any] | None, name: str) -> Any:
    """The `__getattr__` of the module at `path`, which may have had one of its `own`."""
    if source := _SOURCES.get(path, {}).get(name):
        return _find(f"{source}:{name}")
    if target := _TARGETS.get(f"{path}.{name}"):
        return _find(target)
    if f"{path}.{name}" in _OFFERED:
        return import_module(f"{path}.{name}")
    if own is not None:
        with suppress(AttributeError):
            return own(name)
    if not name.startswith("__"):
        for place in _PLACES.get(path, "").replace("*", path.rpartition(".")[2]).split():
            if hasattr(holder := _find(place), name):
                return getattr(holder, name)
    raise advice.no_attribute(path, name)


def extend(module: ModuleType) -> None:
    """Give a module the names that the tables add to it, and advice on those that it lacks."""
    names = vars(module)
    names["__getattr__"] = partial(_missing_name, module.__name__, names.get("__getattr__"))


def _listing(module: ModuleType) -> list[str]:
    """The `__dir__` of a public module: neither its imports nor the files that it is made of."""
    return [*module.__all__, *(name for name in vars(module) if name.startswith("__"))]


def _publish(thing: Any, path: str, name: str) -> bool:
    """Make a class or function pickle as `path` and `name`, unless it has a lasting path."""
    if not isinstance(thing, type | FunctionType):
        return False
    home = thing.__module__
    if home in _LASTING or not home.startswith("nove."):
        return False
    thing.__module__, thing.__qualname__ = path, name
    if isinstance(thing, type):
        # `typing.get_type_hints` would look for these names in the new `__module__`.
        hints = vars(thing).get("__annotations__", {})
        for key, hint in hints.items():
            if isinstance(text := getattr(hint, "__forward_arg__", hint), str):
                hints[key] = ForwardRef(text, module=home, is_class=True)
        for key, member in vars(thing).items():
            if isinstance(member, staticmethod):
                member = member.__func__
            if isinstance(member, FunctionType):
                _publish(member, path, f"{name}.{key}")
    return True


def publish(module: ModuleType) -> None:
    """Give the names of a public module their path, and keep all else out of its `dir`."""
    found = [(name, vars(module).get(name)) for name in module.__all__]
    # A thing's own name goes before its synonyms, and a function before a class with that method.
    found.sort(key=lambda x: (isinstance(x[1], type), getattr(x[1], "__name__", "") != x[0]))
    for name, thing in found:
        _publish(thing, module.__name__, name)
    vars(module)["__dir__"] = partial(_listing, module)


class _Importer:
    """Finds the modules that the tables name. One that has a file is run by its usual loader."""

    def find_spec(
        self, path: str, folders: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if path == "einops.layers.nove" or (
            path == "einops.layers.torch" and not find_spec("torch")
        ):
            return same_as(path, import_module("nove.nn.modules.einops_layers"))
        if path not in _HOOKED:
            return None
        hook: Any = self  # `importlib.abc.Loader` is slow to import
        spec = None if path in _SOURCES else PathFinder.find_spec(path, folders)
        if spec is None or spec.origin is None:  # the latter is a folder without `__init__.py`
            return ModuleSpec(path, hook, is_package=path in _PACKAGES) if path in _KNOWN else None
        spec.loader, spec.loader_state = hook, spec.loader
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None  # a plain module

    def exec_module(self, module: ModuleType) -> None:
        path, spec, names = module.__name__, module.__spec__, vars(module)
        if spec is not None and spec.loader_state is not None:
            loader = module.__loader__ = spec.loader = spec.loader_state
            loader.exec_module(module)
        if path in _PACKAGES:
            names.setdefault("__path__", [])
        if path in _SOURCES:
            children = [each.rpartition(".") for each in ALIASES]
            names["__all__"] = [*_SOURCES[path], *(c for p, _, c in children if p == path)]
        if path in _KNOWN:
            extend(module)
        if path in _LASTING:
            publish(module)
        for alias, name in _EXPORTS.get(path, ()):
            if _publish(names.get(name), alias, name):
                import_module(alias)  # or cloudpickle would copy the class
        for name in DEFERRED_METHODS.get(path.removeprefix("nove."), "").split():
            _publish(_find(f"nove.autograd.tensor:Tensor.{name}"), "nove", f"Tensor.{name}")
        if path in NEIGHBOURS:
            _find(NEIGHBOURS[path])(module)


def teach_loaded_neighbours() -> None:
    """Catch up with the libraries that were imported before nove."""
    for path in NEIGHBOURS.keys() & sys.modules.keys():
        _find(NEIGHBOURS[path])(sys.modules[path])


class _Synonym:
    """Loads a module that already exists under another name."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = self._module  # an import gives what it finds there


def same_as(path: str, module: ModuleType) -> ModuleSpec:
    """A spec by which importing `path` gives `module` itself."""
    loader: Any = _Synonym(module)
    return ModuleSpec(path, loader, is_package=True)


def is_probe() -> bool:
    """Whether the calling finder serves `importlib.util.find_spec`, which expects no error."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_name != "_find_spec":
        frame = frame.f_back
    return frame.f_back is not None and frame.f_back.f_code.co_name == "find_spec"


class _LastResort:
    """Finds a module that is only an attribute of its parent, or says what to use instead."""

    def find_spec(self, path: str, *_: object) -> ModuleSpec | None:
        parent, _dot, name = path.rpartition(".")
        if parent not in _OFFERED:
            return None
        if isinstance(found := getattr(import_module(parent), name, None), ModuleType):
            return same_as(path, found)
        if is_probe():
            return None
        # Were the error's `name` set, `from module import name` would drop the message.
        raise ModuleNotFoundError(f"No module or name {path!r}. {advice.instead_of(path)}")


sys.meta_path.insert(0, _Importer())
sys.meta_path.append(_LastResort())
