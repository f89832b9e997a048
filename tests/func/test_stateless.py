import copy
from concurrent.futures import ThreadPoolExecutor

import pytest

import nove
import nove.nn.functional as F
from nove import nn
from nove.errors import ArgumentError, DTypeError, MismatchError
from nove.func import functional_call, grad, stack_module_state, vmap
from nove.utils.checkpoint import checkpoint


def assert_close(found, expected):
    assert nove.allclose(found, expected, atol=1e-5)


def test_per_sample_gradients(device):
    model = nn.Sequential(nn.Conv1d(2, 4, 3), nn.GroupNorm(2, 4), nn.Flatten(), nn.Linear(12, 3))
    model.to(device)
    params = {name: param.detach() for name, param in model.named_parameters()}
    x, labels = nove.randn(4, 2, 5, device=device), nove.randint(3, (4,), device=device)

    def loss(params, x, label):
        return F.cross_entropy(functional_call(model, params, x[None]), label[None])

    found = vmap(grad(loss), in_dims=(None, 0, 0))(params, x, labels)
    assert not any(each.requires_grad for each in found.values())
    for index in range(4):
        model.zero_grad()
        F.cross_entropy(model(x[index, None]), labels[index, None]).backward()
        for name, param in model.named_parameters():
            assert_close(found[name][index], param.grad)


def test_an_ensemble_trains_as_its_members_do():
    models = [nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 1)) for _ in range(3)]
    (params, buffers), x = stack_module_state(models), nove.randn(6, 3)
    found = vmap(lambda *state: functional_call(models[0], state, x))(params, buffers)
    found.square().sum().backward()
    assert models[0][1].num_batches_tracked.item() == 0
    for index, model in enumerate(models):
        model(x).square().sum().backward()
        assert_close(params["0.weight"].grad[index], model[0].weight.grad)
        assert_close(buffers["1.running_var"][index], model[1].running_var)
    models[1][0].requires_grad_(False)
    with pytest.raises(MismatchError, match=r"0\.bias"):
        stack_module_state(models)
    with pytest.raises(ArgumentError, match="one mode"):
        stack_module_state([models[0], models[2].eval()])


def test_a_module_on_the_meta_device_computes_with_the_tensors():
    model, x = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4)).eval(), nove.randn(2, 3)
    shell = copy.deepcopy(model).to("meta")
    assert_close(functional_call(shell, model.state_dict(), x), model(x))


class Probe(nn.Module):
    """Gives what `look` finds in the midst of a call."""

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False)
        self.last.weight = nn.init.ones_(self.first.weight)
        self.extra = nn.ParameterList([nove.ones(())])
        self.register_buffer("count", nove.zeros(()), persistent=False)

    def forward(self, look):
        return look(self)


def seven():
    return nove.full((1, 1), 7.0)


def test_the_module_sees_the_tensors_in_every_way_and_then_has_its_own_again():
    model, given = Probe(), {"first.weight": seven(), "extra.0": nove.tensor(5.0)}
    before = list(model.parameters())

    def look(model):
        return [x.item() for x in (model.last.weight, model.extra[0], *model.parameters())]

    assert functional_call(model, given, look) == [7, 5, 7, 5]
    assert functional_call(model, given, look, tie_weights=False) == [1, 5, 7, 1, 5]
    inner = {"extra.0": nove.tensor(2.0)}
    nested = functional_call(model, given, lambda m: [functional_call(m, inner, look), look(m)])
    assert nested == [[7, 2, 7, 2], [7, 5, 7, 5]]
    with pytest.raises(ZeroDivisionError):
        functional_call(model, given | {"new": seven()}, lambda _: 1 / 0)
    assert model.last.weight is before[0] and not hasattr(model, "new")
    assert look(model) == [1, 1, 1, 1]


def test_the_dicts_of_a_module_have_the_tensors_too():
    model, given = Probe(), {"first.weight": seven()}

    def look(model):
        found = model.first._parameters["weight"], model.state_dict(keep_vars=True)["last.weight"]
        model.first._parameters["weight"] = model.first.weight + 1
        return [x.item() for x in (*found, model.first.weight)]

    assert functional_call(model, given, look) == [7, 7, 8]
    assert [x.item() for x in (model.first.weight, model.store["first.weight"])] == [1, 1]


def test_meta_gradients_through_a_batch_norm():
    norm = nn.BatchNorm1d(3, track_running_stats=False)
    model = nn.Sequential(nn.Linear(2, 3), norm, nn.Tanh()).double()
    names, tasks = [name for name, _ in model.named_parameters()], nove.randn(2, 4, 2).double()

    def loss(params, x):
        return functional_call(model, dict(zip(names, params, strict=True)), x).sin().mean()

    def adapted(params, x):
        return loss([p - 0.5 * g for p, g in zip(params, grad(loss)(params, x), strict=True)], -x)

    assert nove.autograd.gradcheck(
        lambda *params: vmap(adapted, (None, 0))(params, tasks).sum(), tuple(model.parameters())
    )


@pytest.mark.slow
def test_per_sample_gradients_compile():
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh())
    each = vmap(grad(lambda params, x: functional_call(model, params, x).sum()), (None, 0))
    compiled = nove.compile(each)
    for _ in range(5):
        params = {name: nove.randn_like(param) for name, param in model.named_parameters()}
        x = nove.randn(2, 3)
        assert_close(compiled(params, x)["0.weight"], each(params, x)["0.weight"])


def test_a_compiled_module_computes_with_the_tensors():
    model, x = nn.Linear(2, 2), nove.randn(2)
    compiled = nove.compile(model)
    for _ in range(4):
        weight = nove.randn(2, 2, requires_grad=True)
        assert_close(compiled(x), model(x))
        found = functional_call(compiled, {"weight": weight}, x)
        assert_close(found, weight @ x + model.bias)
        assert_close(nove.autograd.grad(found.sum(), weight)[0], x.expand(2, 2))
        with nove.no_grad():
            assert_close(compiled(x), model(x))
            assert_close(functional_call(compiled, {"weight": weight}, x), found)


def test_an_assignment_to_a_buffer_goes_to_the_dict():
    model, buffers = Probe(), {"count": nove.tensor(3.0)}
    functional_call(model, [{}, buffers], lambda m: setattr(m, "count", m.count + 1))
    assert (buffers["count"].item(), model.count.item()) == (4, 0)
    assert "count" not in model.state_dict()


def test_no_save_holds_the_tensors(tmp_path):
    model = Probe()
    saves = [
        lambda: nove.load(model.store.save(tmp_path))["model.first.weight"],
        lambda: model.store.snapshot()["first.weight"],
        lambda: model.state_dict()["first.weight"],
    ]
    with ThreadPoolExecutor(5) as pool:

        def look(model):
            others = [*saves, lambda: copy.deepcopy(model.first).weight]
            begun = [pool.submit(save) for save in others]
            assert pool.submit(lambda: next(model.parameters())).result().item() == 1
            return [save() for save in saves], begun

        own, begun = functional_call(model, {"first.weight": seven()}, look)
        assert [x.item() for x in (*own, *(each.result() for each in begun))] == [1] * 7


def test_a_checkpointed_layer_is_differentiated_with_the_tensors():
    x = nove.ones(1, requires_grad=True)
    functional_call(Probe(), {"first.weight": seven()}, lambda m: checkpoint(m.first, x)).backward()
    assert x.grad.item() == 7


@pytest.mark.parametrize(
    ("given", "options", "error", "cause"),
    [
        ({"first.weight": seven(), "last.weight": seven()}, {}, ArgumentError, "tied"),
        ([{"count": seven()}] * 2, {}, ArgumentError, "more than one"),
        ({"first.weight": seven()}, {"strict": True}, MismatchError, r"\['count', 'extra.0'\]"),
        ({"first": seven()}, {}, ArgumentError, "not a tensor"),
        ({"second.weight": seven()}, {}, AttributeError, "second"),
        ({"count": 1}, {}, DTypeError, "int"),
        (iter([]), {}, DTypeError, "needs a dict"),
    ],
)
def test_misuse_is_refused(given, options, error, cause):
    with pytest.raises(error, match=cause):
        functional_call(Probe(), given, id, **options)
