"""What the records of a release, in tests/golden, are written and read with. Public names only."""

import functools
import inspect
import pkgutil

import numpy as np

import nove
from nove import models, nn
from tests.models import configs

RWKV = {"model_type": "rwkv_lm", "vocab_size": 13, "hidden_size": 8, "head_size": 4, "version": 7}
RWKV |= {"num_hidden_layers": 2, "intermediate_size": 8}
RWKV |= {f"{name}_rank": 2 for name in ("mix", "decay", "erase", "value", "gate")}
FAMILIES = configs.TEXT | {"resnet": configs.RESNET, "rwkv": RWKV}


def context():
    """The `ctx` that a Function is given."""
    seen = []

    class Watch(nove.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            seen.append(ctx)
            return x * 2

    Watch.apply(nove.ones(1, requires_grad=True))
    return seen[0]


UNNAMED = {
    "ctx": context,
    "tensor_hook_handle": lambda: nove.ones(1, requires_grad=True).register_hook(print),
    "module_hook_handle": lambda: nn.Identity().register_forward_hook(print),
    **{name: functools.partial(models.build, config) for name, config in FAMILIES.items()},
}
"""Objects that users are handed, whose classes have no public name."""


@functools.cache
def find(name):
    """The thing called `module:attribute.attribute`, or `<key of UNNAMED>:attribute`."""
    root, _, path = name.partition(":")
    if not root.startswith("<"):
        return pkgutil.resolve_name(name)
    return getattr(find(root), path) if path else UNNAMED[root[1:-1]]()


def parameters(function):
    """Each as `kind name` or `kind name=default`. A default that is no plain value is `...`."""

    def default(value):
        plain = bool | int | float | str | tuple | nove.dtype | None
        return repr(value) if isinstance(value, plain) else "..."

    kinds = "positional", "either", "*", "keyword", "**"
    return [
        f"{kinds[each.kind]} {each.name}"
        + ("" if each.default is each.empty else f"={default(each.default)}")
        for each in inspect.signature(function).parameters.values()
    ]


def wave(*shape):
    """An input that no random stream decides."""
    return nove.tensor(np.sin(np.arange(np.prod(shape)) * 1.7 + 1).reshape(shape)).float()


def ids(*shape):
    return nove.arange(int(np.prod(shape))).reshape(shape) * 2 % 3


def trained(module, *inputs):
    """The output, the names that are saved, and the size of each gradient."""
    output = first = module(*inputs)
    while isinstance(first, tuple):
        first = first[0]
    if first.requires_grad:
        (first * wave(*first.shape) if first.ndim else first).sum().backward()
    grads = [None if p.grad is None else p.grad.norm() for p in module.parameters()]
    return output, " ".join(module.state_dict()), grads


def stepped(optimizer, schedule=None, *metric):
    """The parameters after three more steps."""
    params = [param for group in optimizer.param_groups for param in group["params"]]
    for _ in range(3):
        for param in params:
            param.grad = wave(*param.shape) + param.detach()
        optimizer.step()
        if schedule is not None:
            schedule.step(*metric)
    return params, optimizer.param_groups[0]["lr"]


def fitted(**options):
    """Each epoch's validation results, in a run that never improves."""
    model, batches = nn.Linear(2, 3), [(wave(6, 2), ids(6))]
    optimizer = nove.optim.SGD(model.parameters(), lr=1e-30)
    trainer = nove.Trainer(model, optimizer, nn.CrossEntropyLoss(), progress=False, **options)
    history = trainer.fit(batches, batches, epochs=5)
    return [[row[key] for key in sorted(row) if key.startswith("val_")] for row in history]


def batches():
    return [(wave(6, 2), ids(6))] * 2


def goes_on(trainer):
    """What a Trainer does from where it stands."""
    history = trainer.fit(batches(), batches(), epochs=3)
    rows = [[row[key] for key in ("step", "loss", "val_loss", "lr")] for row in history]
    return rows, trainer.step, trainer.model.state_dict(), trainer.evaluate(batches())


def use(expression, value):
    """The result of an expression in `it`, as a flat list of strings, numbers and None."""

    def flat(item):
        if isinstance(item, nove.Tensor):
            return [str(item.dtype), str(tuple(item.shape)), *item.double().flatten().tolist()]
        if isinstance(item, np.ndarray | np.generic):
            return flat(item.tolist())
        if isinstance(item, dict):
            return flat(list(item.items()))
        return (
            [x for part in item for x in flat(part)] if isinstance(item, tuple | list) else [item]
        )

    nove.manual_seed(0)
    return flat(eval(expression, {**globals(), "it": value}))
