import copy
import json
import pickle
import random

import numpy as np
import pytest

import nove
import nove.nn.functional as F
from nove import nn
from nove.utils.checkpoint import checkpoint


def build(lib=nove):
    layers = lib.nn.Linear(6, 8), lib.nn.LayerNorm(8), lib.nn.Linear(8, 8), lib.nn.Linear(8, 3)
    model = lib.nn.Sequential()
    for name, layer in zip(["first", "norm", "second", "head"], layers, strict=True):
        model.add_module(name, layer)
    return model


def adapted(model, patterns=("first", "second"), **options):
    nn.lora.attach(model, patterns, **{"rank": 2, "alpha": 6, **options})
    for weight in model.store.select("*.lora_B").values():
        nn.init.normal_(weight)
    return model


@pytest.fixture
def x():
    return nove.randn(5, 6)


def test_attaching_changes_no_result_and_no_name_and_trains_only_the_adapter(device, x):
    model, x = build().to(device), x.to(device)
    before, weights = model(x), model.store.snapshot()
    assert nn.lora.attach(model, ["first", "sec*"], rank=2) == ["first", "second"]
    assert model(x).equal(before)
    optimizer = nove.optim.Adam(model.parameters(), lr=0.03)
    for _ in range(40):
        optimizer.zero_grad()
        (loss := model(x).square().mean()).backward()
        optimizer.step()
    assert loss < before.square().mean() / 10
    assert all(model.store[name].equal(weight) for name, weight in weights.items())


def test_merging_keeps_the_result_and_restores_the_names(device, x):
    model, x = adapted(build().to(device)), x.to(device)
    before = model(x)
    nn.lora.merge(model)
    assert model(x).allclose(before, atol=1e-5)
    assert list(model.state_dict()) == list(build().state_dict())


def test_bfloat16_is_merged_in_float32():
    model = adapted(build().bfloat16())
    layer = model.first
    exact = layer.weight.double() + 3 * layer.lora_B.weight.double() @ layer.lora_A.weight.double()
    assert model(nove.ones(6, dtype=nove.bfloat16)).dtype is nove.bfloat16
    nn.lora.merge(model)
    assert layer.weight.equal(exact.bfloat16())


def test_merging_into_a_tied_head_is_refused_before_anything_changes():
    model = nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 4), nn.Linear(4, 5))
    model[2].weight = model[0].weight
    before = adapted(model, ["1", "2"]).store.snapshot()
    with pytest.raises(nove.StoreError, match=r"tied to '0\.weight'"):
        nn.lora.merge(model)
    assert all(model.store[name].equal(weight) for name, weight in before.items())


def test_inside_activation_checkpointing_with_frozen_inputs(x):
    model = adapted(build(), dropout=0.3)
    trained = [param for param in model.parameters() if param.requires_grad]

    def gradients(call):
        nove.manual_seed(1)
        return [grad.tolist() for grad in nove.autograd.grad(call(x).square().sum(), trained)]

    assert gradients(lambda x: checkpoint(model, x)) == gradients(model)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_has_its_own_adapter(duplicate, x):
    model = adapted(build())
    before, other = model(x), duplicate(model)
    nn.lora.merge(other)
    assert model(x).equal(before)
    assert other(x).allclose(before, atol=1e-5)


def test_saving_keeps_ranks_and_a_trained_head(tmp_path, device, x):
    model, x = build().to(device), x.to(device)
    other = copy.deepcopy(model)
    adapted(adapted(model, "first"), "second", rank=3, alpha=1)
    model.store.unfreeze("head")
    nn.init.normal_(model.head.weight)
    nn.lora.load(other, nn.lora.save(model, tmp_path))
    assert other(x).equal(model(x))
    assert other.head.weight.requires_grad
    assert not other.norm.weight.requires_grad


def test_scale(tmp_path, x):
    model = nn.Sequential(nn.Linear(6, 3))
    base, other = model(x), copy.deepcopy(model)
    nn.lora.save(adapted(model, "0"), tmp_path)
    for scale in 0.25, 0:
        nn.lora.load(other, tmp_path, scale)
        assert other(x).allclose(base.lerp(model(x), scale), atol=1e-5)


def test_an_adapter_that_does_not_fit_changes_nothing(tmp_path):
    nn.lora.save(adapted(build()), tmp_path)
    smaller, renamed = build(), build()
    smaller.second = nn.Linear(8, 7)
    del renamed.second
    for model, message in (smaller, r"second\.lora_B\.weight"), (renamed, "no linear layer"):
        with pytest.raises(nove.MismatchError, match=message):
            nn.lora.load(model, tmp_path)
        assert all(param.requires_grad for param in model.parameters())
        assert not hasattr(model.first, "lora_A")


@pytest.mark.parametrize(
    "change",
    [{"use_dora": True}, {"init_lora_weights": "pissa"}, {"peft_type": "IA3"}, {"lora_alpha": 1}],
    ids=str,
)
def test_a_config_that_would_give_other_results_is_refused(change, tmp_path):
    file = nn.lora.save(adapted(build()), tmp_path) / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(nove.StoreError, match=next(iter(change)).removeprefix("lora_")):
        nn.lora.load(build(), tmp_path)


def test_bad_calls():
    with pytest.raises(nove.StoreError, match=r"'norm' matches nothing.*first, second, head"):
        nn.lora.attach(build(), "norm")
    with pytest.raises(nove.StoreError, match="already has an adapter"):
        adapted(adapted(build()))
    bad = {"rank": (0, True, 2.0), "alpha": (0, True, np.inf, "2"), "dropout": (1, None)}
    for name, values in bad.items():
        for value in values:
            with pytest.raises(nove.errors.ArgumentError, match=name):
                adapted(build(), **{name: value})


def test_numpy_numbers_are_taken_and_each_layers_dropout_is_saved(tmp_path, x):
    other = copy.deepcopy(model := build().eval())
    adapted(model, "first", rank=np.int64(4), alpha=np.float32(2), dropout=np.float32(0.5))
    nn.lora.load(other, nn.lora.save(adapted(model, "second", alpha=np.int8(3)), tmp_path))
    assert other(x).equal(model(x))
    assert (other.first.lora_A.dropout, other.second.lora_A.dropout) == (0.5, 0)


@pytest.mark.parametrize(
    "change",
    [
        {"lora_dropout": None},
        {"lora_dropout": 2},
        {"alpha_pattern": {"(": 1}},
        {"alpha_pattern": 1},
    ],
    ids=str,
)
def test_a_config_that_peft_cannot_read_is_refused(change, tmp_path):
    file = nn.lora.save(adapted(build()), tmp_path) / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(nove.CorruptFileError, match=next(iter(change))):
        nn.lora.load(build(), tmp_path)


def tied_network():
    model = build()
    model.third, model.last = nn.Linear(3, 3), nn.Linear(3, 3)
    model.last.weight = model.third.weight
    model.add_module("statistics", nn.BatchNorm1d(3))
    model.gain = nn.Parameter(nove.ones(1))
    return model


def randomly_tuned(base, rng, x):
    """A copy of `base` with adapters on some layers, and some other tensors trained."""
    model = copy.deepcopy(base)
    adapted(model, rng.sample(["first", "second", "head", "last"], rng.randint(1, 3)))
    choices = ["*.bias", "first.bias", "second.weight", "norm", "head", "statistics", "gain"]
    model.store.unfreeze(rng.sample(choices, rng.randint(0, 3)))
    if (tied := rng.random()) < 0.2:
        model.third.weight.requires_grad_()
    elif tied < 0.4:
        model.last.weight = nn.Parameter(model.last.weight.detach().clone())
    model.train()(x)
    for param in model.parameters():
        param.data.add_(nove.randn_like(param), alpha=0.1 * param.requires_grad)
    if rng.random() < 0.3:
        model.store.freeze()
    return model.eval()


@pytest.mark.filterwarnings("ignore:.*PEFT would give them to the other layer")
def test_any_adapters_loaded_in_turn_and_saved_again_keep_their_outputs(tmp_path, x):
    rng, base = random.Random(0), tied_network().eval()
    shared = copy.deepcopy(base)
    for _ in range(30):
        tuned, fresh = randomly_tuned(base, rng, x), copy.deepcopy(base)
        nn.lora.load(shared, nn.lora.save(tuned, tmp_path / "first"))
        nn.lora.load(fresh, nn.lora.save(shared, tmp_path / "again"))
        assert shared(x).equal(tuned(x)) and fresh(x).equal(tuned(x))
        assert all(shared.store[name].equal(value) for name, value in tuned.state_dict().items())
        if hasattr(fresh.last, "lora_B") and fresh.last.weight is fresh.third.weight:
            with pytest.raises(nove.StoreError, match="tied"):
                nn.lora.merge(fresh)
        else:
            nn.lora.merge(fresh)
        assert fresh(x).allclose(tuned(x), rtol=1e-4, atol=1e-3)


def test_an_adapter_is_not_loaded_over_weights_that_another_has_trained(tmp_path, x):
    model = build()
    nn.lora.save(adapted(copy.deepcopy(model)), tmp_path)
    adapted(model).head.bias.data.add_(1)
    before = model(x)
    with pytest.raises(nove.StoreError, match=r"'head\.bias' has changed.*fresh base model"):
        nn.lora.load(model, tmp_path)
    assert model(x).equal(before)


def test_an_untied_weight_that_peft_would_tie_again_is_named(tmp_path):
    model = adapted(tied_network(), "last")
    model.last.weight = nn.Parameter(nove.ones(3, 3))
    with pytest.warns(UserWarning, match=r"'last\.weight' is tied in the base model"):
        nn.lora.save(model, tmp_path)


def test_a_cast_puts_no_base_weight_in_the_adapter(tmp_path):
    folder = nn.lora.save(adapted(build()).bfloat16(), tmp_path)
    assert all(".lora_" in key for key in nove.load(folder / "adapter_model.safetensors"))


FORWARDS = {
    "plain": (True, lambda self, x: F.linear(x, self.weight.to(x.dtype), self.bias)),
    "shifted": (True, lambda self, x: F.linear(x, self.weight) + 1),
    "capped": (False, lambda self, x: F.linear(x, self.weight).clamp(max=1000)),
    "pruned": (False, lambda self, x: F.linear(x, self.weight.tril(4))),
    "transposed": (False, lambda self, x: x @ self.weight),
    "dropping": (False, lambda self, x: F.linear(F.dropout(x, 0.1, self.training), self.weight)),
    "batched": (False, lambda self, x: F.linear(x.view(5, 6), self.weight).tanh()),
}


@pytest.mark.parametrize(("merges", "forward"), FORWARDS.values(), ids=FORWARDS)
def test_a_subclass_is_merged_only_if_its_outputs_stay(merges, forward, device, x):
    layer = type("Special", (nn.Linear,), {"forward": forward})(6, 6)
    model, x = adapted(nn.Sequential(nn.Linear(6, 6), layer).to(device), "*").eval(), x.to(device)
    before, stream = model(x), nove.get_rng_state()
    if merges:
        nn.lora.merge(model)
    else:
        with pytest.raises(nove.StoreError, match="'1': a Special does more"):
            nn.lora.merge(model)
    assert hasattr(model[0], "lora_B") is not merges
    assert model(x).allclose(before, rtol=1e-4, atol=1e-4)
    assert nove.get_rng_state().equal(stream)


def test_merging_is_refused_under_a_hook_or_a_view_that_would_see_it():
    model = adapted(build())
    with (
        model.first.register_forward_hook(lambda layer, args, y: y.tanh(), prepend=True),
        pytest.raises(nove.StoreError, match="forward hook"),
    ):
        nn.lora.merge(model)
    model.register_buffer("decoder", model.first.weight.detach().t())
    with pytest.raises(nove.StoreError, match="tied to 'decoder'"):
        nn.lora.merge(model)


def in_pytorch(model):
    import torch

    base = build(torch)
    base.load_state_dict({name: torch.tensor(x.numpy()) for name, x in model.state_dict().items()})
    return base


@pytest.mark.parity
def test_peft_loads_what_nove_saves(tmp_path, x):
    import peft
    import torch

    base = in_pytorch(model := build())
    adapted(adapted(model, "first"), "second", rank=3, alpha=1).store.unfreeze("head")
    nn.init.normal_(model.head.weight)
    theirs = peft.PeftModel.from_pretrained(base, nn.lora.save(model, tmp_path))
    assert model(x).allclose(nove.tensor(theirs(torch.tensor(x.numpy())).tolist()), atol=1e-5)


@pytest.mark.parity
@pytest.mark.parametrize(
    "options",
    [
        {"modules_to_save": ["head"], "use_rslora": True},
        {"rank_pattern": {"second": 2}, "alpha_pattern": {"first": 3}, "bias": "all"},
        {"bias": "lora_only"},
        {"bias": "all", "modules_to_save": ["head"]},
    ],
    ids=str,
)
def test_nove_loads_what_peft_saves(options, tmp_path, x):
    import peft
    import torch

    config = peft.LoraConfig(r=4, lora_alpha=5, target_modules=["first", "second"], **options)
    theirs = peft.get_peft_model(in_pytorch(model := build()), config)
    for param in filter(lambda param: param.requires_grad, theirs.parameters()):
        torch.nn.init.normal_(param)
    theirs.save_pretrained(tmp_path)
    base, inputs = in_pytorch(model), torch.tensor(x.numpy())
    nn.lora.load(model, tmp_path)
    assert model(x).allclose(nove.tensor(theirs(inputs).tolist()), atol=1e-4)

    def trained(each):
        return sum(param.numel() for param in each.parameters() if param.requires_grad)

    folder = nn.lora.save(model, tmp_path / "again")
    again = peft.PeftModel.from_pretrained(base, folder, is_trainable=True)
    assert torch.allclose(again(inputs), theirs(inputs), atol=1e-4)
    assert trained(again) == trained(theirs)
    nn.lora.merge(model)
    assert model(x).allclose(nove.tensor(theirs(inputs).tolist()), atol=1e-4)


@pytest.mark.parity
def test_peft_loads_single_tensors_of_the_base_and_refuses_a_null_dropout(tmp_path, x):
    import peft
    import torch

    base = in_pytorch(model := build())
    adapted(model).store.unfreeze(["first.weight", "norm.bias"])
    for tensor in model.first.weight, model.norm.bias:
        nn.init.normal_(tensor)
    theirs = peft.PeftModel.from_pretrained(base, nn.lora.save(model, tmp_path))
    assert model(x).allclose(nove.tensor(theirs(torch.tensor(x.numpy())).tolist()), atol=1e-4)
    file = tmp_path / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"lora_dropout": None}))
    with pytest.raises(TypeError, match="NoneType"):
        peft.PeftModel.from_pretrained(build(torch), tmp_path)


def test_the_statistics_of_an_unfrozen_norm_are_saved(tmp_path):
    first = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4, affine=False))
    second = copy.deepcopy(first)
    nn.lora.attach(first, "0")
    first.store.unfreeze("1")
    first(nove.randn(8, 4))
    nn.lora.load(second, nn.lora.save(first, tmp_path))
    assert second[1].running_mean.equal(first[1].running_mean)
