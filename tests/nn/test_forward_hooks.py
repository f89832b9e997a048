from collections import OrderedDict
from contextlib import ExitStack
from functools import partial

import pytest

import nove
from nove import nn
from nove.autograd.hooks import GLOBAL_HOOKS
from nove.errors import ArgumentError
from nove.nn.parametrize import is_plain

KINDS = ["forward_pre_hook", "forward_hook", "full_backward_pre_hook", "full_backward_hook"]


def story(lib):
    """Which hooks run, in order."""
    model, seen = lib.nn.Sequential(lib.nn.Tanh()), []

    def note(name, module, *others):
        seen.append(f"{name} {type(module).__name__}")

    with ExitStack() as handles:
        for kind in KINDS:
            getattr(model[0], f"register_{kind}")(partial(note, f"own {kind}"), prepend=True)
            register = getattr(lib.nn.modules.module, f"register_module_{kind}")
            handles.enter_context(register(partial(note, kind)))
        model(lib.ones(1, requires_grad=True)).backward()
    lib.nn.ReLU()(lib.ones(1))
    return seen


def test_global_hooks_run_before_each_modules_own_until_they_are_removed():
    def passage(before, after):
        inner = [f"{own}{kind} Tanh" for kind in (before, after) for own in ("", "own ")]
        return [f"{before} Sequential", *inner, f"{after} Sequential"]

    assert story(nove) == passage(*KINDS[:2]) + passage(*KINDS[2:])


@pytest.mark.parity
def test_they_run_in_pytorchs_order(monkeypatch):
    import torch

    monkeypatch.setattr(torch.nn.modules.module, "_global_is_full_backward_hook", None)
    assert story(nove) == story(torch)


def adapted():
    model = nn.Sequential(nn.Linear(4, 4))
    nn.lora.attach(model, "0", 2)
    nn.init.ones_(model[0].lora_B.weight)
    return model[0]


def test_a_global_hook_sees_an_adapters_output_and_is_known_to_shortcuts():
    layer, x, outputs = adapted(), nove.ones(4), {}
    expected, before = layer(x), sum(map(len, GLOBAL_HOOKS))
    with nn.modules.module.register_module_forward_hook(lambda m, _, y: outputs.update({m: y})):
        layer(x)
        assert not is_plain(nn.ReLU())
        assert sum(map(len, GLOBAL_HOOKS)) == before + 1
    assert outputs[layer].equal(expected)
    assert is_plain(nn.ReLU())


@pytest.mark.parametrize(
    "removal",
    [
        "layer._forward_hooks.clear()",
        "layer._forward_hooks = OrderedDict()",
        "del layer._forward_hooks[handle.id]",
    ],
)
def test_a_script_removes_its_hooks_through_the_dict_and_the_adapter_stays(removal):
    layer, x = adapted(), nove.ones(4)
    expected, handle = layer(x), layer.register_forward_hook(hook := lambda m, args, y: -y)
    assert dict(layer._forward_hooks) == {handle.id: hook}
    with pytest.raises(ArgumentError, match="register_"):
        layer._forward_hooks = {0: print}
    assert layer(x).equal(-expected)
    exec(removal, {"layer": layer, "handle": handle, "OrderedDict": OrderedDict})
    assert layer(x).equal(expected)
