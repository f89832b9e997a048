"""`Primitive`: an op as data, and the one path by which tensors meet kernels.

Every computation on tensors is a call of a primitive. The call applies autocast, shows itself to
observers, runs the kernel, joins the trace and records its gradient, in that order.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from nove.autograd.autocast import Cast, call_with_casts
from nove.autograd.graph import Backward, Saved, record
from nove.autograd.meta import results_by_rule
from nove.autograd.modes import mode
from nove.autograd.node import Edge
from nove.autograd.observers import observe_forward
from nove.autograd.tensor import Tensor, array_of, begin_write, wrap
from nove.backend.dtypes import NumpyDType
from nove.backend.meta import NoValuesError
from nove.errors import DTypeError

PRIMITIVES: dict[str, Primitive] = {}
"""The closed set, by name."""

Gradient: TypeAlias = Callable[..., Any]

_ARGUMENT, _SHAPE, _OUTPUT, _NEEDS, _UNUSED = range(5)
_SEQUENCES = frozenset([tuple, list])
_MOST_CACHED = 16  # arguments; `cat` takes any number


class Spec(NamedTuple):
    """What is known of a result before it is computed. A size is None if the values decide it."""

    shape: tuple[int | None, ...]
    dtype: NumpyDType


def like_first(x: Any, *others: Any) -> Any:
    """The rule of a result with the first argument's shape and dtype."""
    return x


def no_results(*arguments: Any) -> list[Spec]:
    """The rule of a primitive that only writes or checks."""
    return []


def parameters_of(function: Callable[..., Any]) -> tuple[str, ...]:
    """The names of a function's, kernel's or primitive's parameters. `*rest` keeps its star."""
    if hasattr(function, "parameters"):
        return function.parameters
    code = inspect.unwrap(getattr(function, "portable", function)).__code__
    names, count = code.co_varnames, code.co_argcount
    starred = code.co_flags & inspect.CO_VARARGS
    return names[:count] + ((f"*{names[count + code.co_kwonlyargcount]}",) if starred else ())


def intercept(
    name: str, cast: Cast | None, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Call an op or a primitive while observers or autocast are on. They skip what it calls."""
    if cast is not None and mode.autocast:
        if not mode.observers:
            return call_with_casts(cast, function, *args, **kwargs)
        function = partial(call_with_casts, cast, function)
    return observe_forward(name, function, *args, **kwargs)


def allow_complex(*primitives: Primitive, holomorphic: bool = False) -> None:
    """Declare that these primitives' kernels and gradients are right for complex tensors.

    A complex gradient is `dL/d(real) + i dL/d(imag)`, as in PyTorch. So where a `holomorphic`
    primitive's gradient multiplies by the derivative, it is made to multiply by the conjugate.
    """
    for primitive in primitives:
        primitive.takes_complex, primitive.holomorphic = True, holomorphic


def _conjugated(backward: Backward, grads: Any, *others: Any) -> list[Tensor | None]:
    found = backward([grad.conj() for grad in grads], *others)
    return [None if grad is None else grad.conj() for grad in found]


class Tracer:
    """What takes part in each call of a primitive while it is `mode.tracer`."""

    exports = False
    """Whether the trace will be run at other sizes, by another runtime."""

    def run(self, primitive: Primitive, args: Sequence[Any], arrays: list[Any]) -> Any:
        """Run the kernel."""
        return primitive.kernel(*arrays)

    def rewrite(self, primitive: Primitive, args: Sequence[Any], result: Any) -> Any:
        """The result that the caller gets: this one, or one that is equal to rounding."""
        return result

    def setting(self, group: dict[str, Any], key: str, index: int | None) -> Any:
        """An optimizer's option as a float, or as a tensor that a replay will read anew."""
        return float(group[key] if index is None else group[key][index])

    def stop(self, why: str) -> None:
        """Take note that the trace cannot be replayed."""


def is_exporting() -> bool:
    """Whether this thread is being traced for an ONNX file.

    One graph must then serve all sizes and values, so take no shortcut that depends on either.
    """
    return mode.tracer is not None and mode.tracer.exports


class Primitive:
    """One of the closed set of computations that all ops are composed of.

    It is called with positional arguments: tensors, lists of tensors, and constants.

    `kernel` takes arrays in place of the tensors, and gives an array, a sequence of arrays or None.
    `result` is the shape and dtype rule. It takes anything with a `shape`, an `ndim` and a
    `dtype` in place of the tensors, and gives a `Spec` or one of those, or a list for a sequence.

    `gradient` maps the name of each differentiable argument to a function. That takes the result's
    gradient, and then whatever it needs by name: an argument, as `x`, an argument's shape, as
    `x_shape`, or one of `outputs`. Just those are saved. Where one kernel gives all the gradients,
    `gradient` is one function that gives one for each argument, and may ask for `needs`, which says
    which are wanted; `only_for` names what it needs only for another argument's gradient. Gradients
    are written with tensor ops, so they can be differentiated again. The engine sums each down to
    its argument's shape and casts it.

    `outputs` names the results. The first `differentiable` of them have a gradient each. With None,
    there are any number, which all have one, and the function takes them as a list.

    `writes` names the arguments that the kernel changes in place. `draws` says that it takes
    numbers from a random stream. With `copy_on_write`, a saved tensor may be changed before the
    backward pass: it is copied then.

    A compiled function repeats a kernel's native launches and not its Python. It does so for a
    kernel of integers or float64 only if that is `launch_only`: it looks at no value itself.
    `assumes` is a condition on its arrays that the caller has seen to, and a replay must test.

    It refuses complex tensors until `allow_complex` is called on it.
    """

    takes_complex = holomorphic = False

    def __init__(
        self,
        name: str,
        kernel: Callable[..., Any],
        result: Callable[..., Any] = like_first,
        gradient: Mapping[str, Gradient] | Gradient | None = None,
        *,
        autocast: Cast | None = None,
        outputs: tuple[str, ...] = ("y",),
        differentiable: int | None = 1,
        only_for: Mapping[str, str] | None = None,
        writes: tuple[str, ...] = (),
        draws: bool = False,
        copy_on_write: bool = False,
        parameters: tuple[str, ...] | None = None,
        launch_only: bool = False,
        assumes: Callable[..., bool] | None = None,
    ) -> None:
        self.launch_only, self.assumes = launch_only, assumes
        self.name, self.kernel, self.result, self.gradient = name, kernel, result, gradient
        self.autocast, self.outputs, self.differentiable = autocast, outputs, differentiable
        self.parameters = parameters_of(kernel) if parameters is None else parameters
        if isinstance(gradient, Mapping) and not set(gradient) <= set(self.parameters):
            raise TypeError(f"{name} has gradients for {[*gradient]}, but takes {self.parameters}.")
        self.writes = tuple(map(self.parameters.index, writes))
        self.draws, self._copy_on_write, self._only_for = draws, copy_on_write, only_for or {}
        self._plans: dict[int, tuple[Backward, list[tuple[int, int]]]] = {}
        PRIMITIVES[name] = self

    def __repr__(self) -> str:
        return f"<primitive {self.name}>"

    def __call__(self, *args: Any) -> Any:
        if mode.observers or (self.autocast is not None and mode.autocast):
            return intercept(self.name, self.autocast, Primitive.__call__, self, *args)
        arrays, is_complex = [], False
        for arg in args:
            if isinstance(arg, Tensor):
                if (arg := arg._array).dtype.kind == "c":
                    is_complex = True
            elif type(arg) is list and (arg := [*map(array_of, arg)]):
                is_complex |= arg[0].dtype.kind == "c"
            arrays.append(arg)
        if is_complex and not self.takes_complex:
            raise DTypeError(
                f"{self.name} does not take complex tensors. "
                "Apply it to abs(), real, imag or view_as_real() of them."
            )
        for position in self.writes:
            if (arg := args[position]) is not None:
                begin_write(arg if type(arg) is list else (arg,))
        tracer = mode.tracer
        try:
            value = self.kernel(*arrays) if tracer is None else tracer.run(self, args, arrays)
        except NoValuesError:
            value = results_by_rule(self, args, arrays)
        returned: Any
        if type(value) in _SEQUENCES:
            results = returned = [None if array is None else wrap(array) for array in value]
        elif value is None:
            results, returned = [], None
        else:
            results = [returned := wrap(value)]
        if mode.grad and self.gradient is not None:
            self.record(args, results)
            if is_complex and self.holomorphic and (node := results[0]._node):
                node.function = partial(_conjugated, node.function)
        return returned if tracer is None else tracer.rewrite(self, args, returned)

    def record(self, args: Sequence[Any], results: list[Any]) -> None:
        """Give the results a node, if an argument needs a gradient."""
        edges: list[Edge] = []
        key = 1  # after this bit, one for each argument that needs a gradient
        for arg in args:
            key += key
            if isinstance(arg, Tensor) and (node := arg._history() if arg._origin else arg._node):
                edges.append((node, arg._slot, arg._array.shape, arg._array.dtype))
                key += 1
        if not edges:
            return
        if (plan := self._plans.get(key)) is None:
            count = len(args)
            plan = self._plan(count, [at for at in range(count) if key >> count - 1 - at & 1])
            if count <= _MOST_CACHED:
                self._plans[key] = plan
        backward, sources = plan
        outputs, saved = results[: self.differentiable], []
        for kind, index in sources:
            if kind == _ARGUMENT:
                if isinstance(item := args[index], Tensor):
                    item = Saved(item, None, self._copy_on_write)
            elif kind == _OUTPUT:
                slot = index if index < len(outputs) else None
                item = Saved(results[index], slot, self._copy_on_write)
            else:
                item = args[index]._array.shape if kind == _SHAPE else None
            saved.append(item)
        record(self.name, edges, backward, outputs, saved)

    def _sources(
        self, names: Sequence[str], count: int, positions: list[int]
    ) -> list[tuple[int, int]]:
        """Where each of a gradient function's parameters comes from."""
        sources = []
        for name in names:
            kind, argument = _ARGUMENT, name
            if name not in self.parameters and name.endswith("_shape"):
                kind, argument = _SHAPE, name.removesuffix("_shape")
            other = self._only_for.get(name)
            if other is not None and self.parameters.index(other) not in positions:
                sources.append((_UNUSED, 0))
            elif argument in self.parameters:
                first = self.parameters.index(argument)
                sources += [(kind, i) for i in range(first, count if name[0] == "*" else first + 1)]
            else:
                sources.append(
                    (_NEEDS, 0) if name == "needs" else (_OUTPUT, self.outputs.index(name))
                )
        return sources

    def _plan(self, count: int, positions: list[int]) -> tuple[Backward, list[tuple[int, int]]]:
        """The backward function and what to save for it, if `positions` need gradients."""
        if isinstance(self.gradient, Mapping):
            return self._plan_each(self.gradient, count, positions)
        function: Any = self.gradient
        listed, takes_all = self.differentiable is None, positions == list(range(len(positions)))
        names = parameters_of(function)[self.differentiable or 1 :]
        sources = self._sources(names, count, positions)
        where = sources.index((_NEEDS, 0)) if (_NEEDS, 0) in sources else None

        def backward(grads: Any, wanted: Sequence[bool], saved: list[Any]) -> list[Tensor | None]:
            if where is not None:
                needs = saved[where] = [False] * count
                for position, want in zip(positions, wanted, strict=True):
                    needs[position] = want
            found = function(grads, *saved) if listed else function(*grads, *saved)
            return found if takes_all else [found[position] for position in positions]

        return backward, sources

    def _plan_each(
        self, functions: Mapping[str, Gradient], count: int, positions: list[int]
    ) -> tuple[Backward, list[tuple[int, int]]]:
        rules: list[tuple[Any, slice]] = []
        sources: list[tuple[int, int]] = []
        for position in positions:
            function = functions.get(self.parameters[min(position, len(self.parameters) - 1)])
            start = len(sources)
            if function is not None:
                sources += self._sources(parameters_of(function)[1:], count, positions)
            rules.append((function, slice(start, len(sources))))

        if len(rules) == 1 and (only := rules[0][0]) is not None:
            return lambda grads, wanted, saved: (only(grads[0], *saved),), sources

        def backward(grads: Any, wanted: Sequence[bool], saved: list[Any]) -> list[Tensor | None]:
            found: list[Tensor | None] = []
            for function, part in rules:
                wants = wanted[len(found)] and function is not None
                found.append(function(grads[0], *saved[part]) if wants else None)
            return found

        return backward, sources
