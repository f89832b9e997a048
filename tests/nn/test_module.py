import copy
import gc
import inspect
import pickle
import weakref

import pytest

import nove
from nove import nn


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(nove.full((2,), 2.0))
        self.register_parameter("bias", None)
        self.steps = nn.Buffer(nove.tensor(0))
        self.register_buffer("cache", nove.ones(1), persistent=False)

    def forward(self, x, shift=0):
        return x * self.weight + shift

    def extra_repr(self):
        return "2"


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Scale(), Scale()
        self.second.weight = self.first.weight


def test_assignment_registers():
    pair = Pair()
    assert list(pair.state_dict()) == [
        "first.weight",
        "first.steps",
        "second.weight",
        "second.steps",
    ]
    assert [name for name, _ in pair.named_parameters("p")] == ["p.first.weight"]
    assert len(list(pair.named_parameters(remove_duplicate=False))) == 2
    assert (len(list(pair.buffers())), list(pair.parameters(recurse=False))) == (4, [])
    assert [name for name, _ in pair.named_modules()] == ["", "first", "second"]
    assert pair.get_parameter("second.weight") is pair.get_submodule("first").weight
    assert repr(pair) == "Pair(\n  (first): Scale(2)\n  (second): Scale(2)\n)"


def test_attributes_and_the_store_never_disagree():
    pair, weight = Pair(), nn.Parameter(nove.ones(2))
    pair.store["first"].set_param("weight", weight)
    pair.first.steps = pair.first.steps + 1
    pair.first.cache = nove.zeros(1)
    pair.second = None
    assert pair.first.weight is weight
    assert {k: v.tolist() for k, v in pair.state_dict().items()} == {
        "first.weight": [1, 1],
        "first.steps": 1,
    }
    del pair.first.weight
    pair.first.store.remove("steps")
    assert not pair.state_dict() and not hasattr(pair.first, "steps")


@pytest.mark.parametrize(
    ("change", "error"),
    [
        (lambda m: setattr(m.first, "weight", nove.ones(2)), TypeError),
        (lambda m: setattr(m.first, "steps", 3), TypeError),
        (lambda m: setattr(m, "first", 3), TypeError),
        (lambda m: setattr(m, "store", {}), AttributeError),
        (lambda m: setattr(m.first, "parent", m), nove.StoreError),
        (lambda m: m.register_buffer("first", None), KeyError),
        (lambda m: m.add_module("train", Scale()), KeyError),
        (lambda m: m.register_parameter("store", None), KeyError),
        (lambda m: m.to(nove.int32), TypeError),
        (lambda m: m.type(nove.int32), TypeError),
        (lambda m: m.load_state_dict({}, strict=False), nove.MismatchError),
        (lambda m: m(), NotImplementedError),
    ],
)
def test_refusals(change, error):
    pair = Pair()
    with pytest.raises(error):
        change(pair)
    assert str(pair.store) == str(Pair().store)


def test_a_store_takes_the_name_of_its_first_attribute_and_containers_rename_nothing():
    pair, loose, named = Pair(), Scale(), Scale()
    named.store.name = "mine"
    nn.Sequential(loose), nn.ModuleDict({"key": loose})
    pair.again, pair.other = pair.first, named
    names = [module.store.name for module in (pair, pair.again, loose, named)]
    assert names == ["model", "first", "model", "mine"]


def test_to_keeps_the_tensors_and_their_ties(device):
    pair = Pair()
    weight = pair.first.weight
    pair.first(nove.ones(2)).sum().backward()
    assert pair.to(device).double() is pair
    assert pair.second.weight is weight and pair.first.steps.dtype == nove.int64
    for tensor in weight, weight.grad, pair.first.cache:
        assert (tensor.dtype, tensor.device.type) == (nove.float64, device)
    assert pair.half().first.weight.dtype == nove.float16
    assert pair.type(nove.float32).cpu().first.steps.dtype == nove.float32


def test_modes_apply_and_gradients():
    pair, seen = Pair(), []
    assert not any(module.training for module in pair.eval().modules())
    pair.apply(seen.append)
    assert seen == [pair.first, pair.second, pair]
    pair.first(nove.ones(2)).sum().backward()
    pair.zero_grad(set_to_none=False)
    assert pair.first.weight.grad.tolist() == [0, 0]
    pair.requires_grad_(False).zero_grad()
    assert (pair.first.weight.grad, pair.first.weight.requires_grad) == (None, False)
    assert not pair.first.store.frozen


def test_state_dict_is_live_and_loads_back():
    pair, other = Pair(), Pair()
    state = pair.state_dict()
    state["first.weight"].add_(1)
    assert other.load_state_dict(state) == ([], [])
    assert other.second.weight.tolist() == pair.first.weight.tolist() == [3, 3]
    state["extra"] = state.pop("first.steps")
    result = other.load_state_dict(state, strict=False)
    assert (result.missing_keys, result.unexpected_keys) == (["first.steps"], ["extra"])


def test_forward_hooks():
    scale, x, seen = Scale(), nove.ones(2), []
    before = scale.register_forward_pre_hook(lambda module, args: args[0] + 1)
    scale.register_forward_pre_hook(lambda m, args, kwargs: (args, {"shift": 1}), with_kwargs=True)
    scale.register_forward_hook(lambda module, args, output: output * 10)
    scale.register_forward_hook(
        lambda m, args, out: seen.append(out), prepend=True, always_call=True
    )
    assert (scale(x).tolist(), seen[0].tolist()) == ([50, 50], [5, 5])
    before.remove()
    assert scale(x).tolist() == [30, 30]
    with pytest.raises(ValueError):
        scale(nove.ones(3))
    assert seen[2:] == [None]


def double_output(module, args, output):
    return output * 2


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_are_independent_and_keep_ties_and_hooks(clone):
    pair = Pair().eval()
    pair.first.register_forward_hook(double_output)
    twin = clone(pair)
    assert twin.first.weight is twin.store["second.weight"] is not pair.first.weight
    assert (twin.first(nove.ones(2)).tolist(), twin.training) == ([4, 4], False)
    twin.store.remove("first")
    assert hasattr(pair, "first") and not hasattr(twin, "first")


class Forgetful(Scale):
    def __init__(self):
        super().__init__()
        self.handle = (n for n in ())
        self.store.register_load_hook(self.on_load)

    def on_load(self, path, store):
        self.loaded = True

    def __getstate__(self):
        return {**self.__dict__, "handle": None}

    def __setstate__(self, state):
        self.__dict__ = state


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_subclass_with_its_own_getstate_keeps_its_store(clone):
    twin = clone(Forgetful())
    twin.load_state_dict({"weight": nove.ones(2), "steps": nove.tensor(1)})
    twin.bias = nn.Parameter(nove.zeros(1))
    assert (twin.weight.tolist(), twin.bias.tolist(), twin.loaded) == ([1, 1], [0], True)
    assert clone(twin.store).state_dict().keys() == {"weight", "bias", "steps"}


def test_a_shallow_copy_shares_tensors_and_registers_on_its_own():
    scale = Scale()
    twin = copy.copy(scale)
    twin.extra = nn.Parameter(nove.ones(1))
    assert twin.weight is scale.weight and "extra" not in scale.store


def test_a_model_is_freed_without_the_garbage_collector(tmp_path):
    gc.disable()
    try:
        pair = Pair()
        pair.store.load(pair.store.save(tmp_path))
        weight = weakref.ref(pair.first.weight)
        del pair
        assert weight() is None
    finally:
        gc.enable()


@pytest.mark.parity
def test_signatures_are_pytorchs():
    import torch

    def arguments(method):
        return [(p.name, p.kind, p.default) for p in inspect.signature(method).parameters.values()]

    names = {name for name in dir(nn.Module) if not name.startswith("_")}
    for name in names - {"store", "training", "forward", "to", "state_dict"}:
        assert arguments(getattr(nn.Module, name)) == arguments(getattr(torch.nn.Module, name)), (
            name
        )


def test_a_cast_leaves_alone_the_tensor_that_was_registered_as_a_buffer():
    table, pair = nove.tensor([1e5]), Pair()
    pair.first.cache = pair.second.cache = table
    pair.half()
    assert (table.dtype, table.item()) == (nove.float32, 1e5)
    assert pair.first.cache is pair.second.cache
    assert pair.first.cache.dtype is nove.float16
    assert "first.cache" not in pair.state_dict()


def test_writes_to_the_mapping_of_submodules_reach_the_model():
    model = nn.Sequential(nn.ReLU(), nn.ReLU())
    model._modules["0"] = nn.Tanh()
    del model._modules["1"]
    assert [type(layer) for layer in model] == [nn.Tanh]


@pytest.mark.parametrize("method", ["get_extra_state", "_save_to_state_dict"])
def test_state_that_would_not_be_saved_is_refused(method):
    with pytest.raises(ValueError, match=f"defines {method}"):
        type("Counter", (nn.Module,), {method: lambda self: 1})


def test_a_tie_through_data_survives_a_copy_and_cannot_be_half_frozen():
    model = nn.Sequential(Scale(), Scale())
    model[1].weight.data = model[0].weight.data
    twin = copy.deepcopy(model)
    twin[0].weight.data.zero_()
    assert (twin[1].weight.tolist(), model[1].weight.tolist()) == ([0, 0], [2, 2])
    with pytest.raises(nove.StoreError, match="tied"):
        model.store.freeze("0")


def test_the_mappings_of_parameters_and_buffers_can_be_read_and_written():
    norm = nn.BatchNorm1d(2, bias=False)
    assert dict(norm._parameters) == {"weight": norm.weight, "bias": None}
    norm._parameters["bias"] = nn.Parameter(nove.ones(2))
    norm._buffers["running_mean"] = nove.ones(2)
    weight = norm._parameters["weight"]
    norm._parameters["weight"] = weight * 3
    norm.eval()(nove.full((1, 2), 2.0)).sum().backward()
    assert weight.grad.tolist() == pytest.approx([3, 3], rel=1e-4)
    del norm._parameters["weight"]
    norm._non_persistent_buffers_set.add("num_batches_tracked")
    assert list(norm.state_dict()) == ["bias", "running_mean", "running_var"]
    with pytest.raises(KeyError):
        del norm._buffers["bias"]


class Wrapper(nn.DataParallel):
    def __getattr__(self, name):
        try:
            return super().__getattr__(name)
        except AttributeError:
            return getattr(self.module, name)


def test_a_subclass_may_fall_back_from_getattr():
    wrapper = Wrapper(layer := nn.Linear(2, 3), device_ids=[])
    assert wrapper.out_features == 3 and wrapper.__getattr__("module") is layer
    assert list(wrapper.state_dict()) == ["module.weight", "module.bias"]
    assert wrapper(nove.ones(2)).equal(layer(nove.ones(2))) and not hasattr(wrapper, "absent")


def test_a_propertys_own_error_is_not_hidden():
    broken = type("Broken", (nn.Module,), {"size": property(lambda self: self.absent)})
    with pytest.raises(AttributeError, match="'absent'"):
        broken().size  # noqa: B018


def test_a_submodule_is_set_by_its_path():
    model = nn.Sequential(nn.Sequential(nn.Linear(1, 1)))
    model.set_submodule("0.0", tanh := nn.Tanh(), strict=True)
    assert model[0][0] is tanh
    with pytest.raises(AttributeError, match="no submodule '1'"):
        model.set_submodule("0.1", tanh, strict=True)


def test_shared_memory_keeps_the_parameters_and_their_values():
    model = nn.BatchNorm1d(2)
    weight = model.weight
    assert all(tensor.is_shared() for tensor in model.share_memory().state_dict().values())
    assert model.weight is weight and weight.tolist() == [1, 1]


def test_pytorchs_private_bases_and_helpers_serve_subclasses():
    from nove.nn.modules.batchnorm import _BatchNorm
    from nove.nn.modules.utils import _ntuple, _pair

    from nove.nn.attention import SDPBackend, sdpa_kernel
    from nove.nn.common_types import _size_2_t
    from nove.nn.modules.conv import _ConvNd
    from nove.nn.modules.loss import _Loss

    class Conv(_ConvNd):
        def __init__(self, size: _size_2_t):
            super().__init__(1, 2, _pair(size), _pair(1), (0, 1), 1, False, 0, 1, True, "zeros")

    class AnyRank(_BatchNorm):
        def _check_input_dim(self, input):
            pass

    assert (Conv(3).weight.shape, Conv(3).padding) == ((2, 1, 3, 3), (0, 1))
    assert AnyRank(2)(nove.ones([2] * 6)).ndim == 6 and issubclass(nn.SyncBatchNorm, _BatchNorm)
    assert (_ntuple(3)(1), _pair([4, 5]), _Loss().reduction) == ((1, 1, 1), (4, 5), "mean")
    with sdpa_kernel([SDPBackend.MATH]), pytest.raises(ValueError, match="flash"):
        sdpa_kernel("flash").__enter__()
