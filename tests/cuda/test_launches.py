"""Work that shares a launch: casts under autocast, sums of gradients, and compiled steps."""

import copy

import pytest

import nove
import nove.nn.functional as F
from nove import nn


def names(card, call):
    return [launch.name for launch in card.launches(call)]


def layers(count=4):
    nove.manual_seed(0)
    return nn.Sequential(*(nn.Linear(8, 8) for _ in range(count))).cuda()


def forward(model, x, **options):
    with nove.autocast("cuda", nove.bfloat16, **options):
        return model(x)


def test_autocast_casts_all_the_weights_in_one_launch_and_none_of_their_gradients(card):
    model, x = layers(), nove.randn(4, 8).cuda()
    first = forward(model, x)
    launched = names(card, lambda: forward(model, x))
    assert (launched.count("update"), launched.count("copy_array")) == (1, 1)
    assert nove.equal(first, forward(model, x)) and nove.equal(
        first, forward(model, x, cache_enabled=False)
    )
    seed = nove.ones_like(first)
    assert "copy_array" not in names(card, lambda: first.backward(seed))
    assert {param.grad.dtype for param in model.parameters()} == {nove.float32}


def _through_flat_buffer(weight):
    flat = weight.detach().clone().flatten()
    weight.data = flat.view(8, 8)
    return lambda: flat.mul_(2)


def _through_kept_data(weight):
    data = weight.data
    return lambda: data.mul_(2)


def _through_owner_of_data(weight):
    flat = weight.detach().flatten().clone()
    weight.data = flat.data.view_as(weight)
    return lambda: flat.mul_(2)


def _through_tied_weight(weight):
    other = nove.zeros(1).cuda()
    other.data = weight.data
    return lambda: other.mul_(2)


WRITES = {
    "owner of data": _through_owner_of_data,
    "tied weight": _through_tied_weight,
    "in place": lambda weight: lambda: weight.detach().mul_(2),
    "data": lambda weight: lambda: weight.data.mul_(2),
    "kept data": _through_kept_data,
    "new data": lambda weight: lambda: setattr(weight, "data", weight.data * 2),
    "flat buffer": _through_flat_buffer,
}


@pytest.mark.parametrize("writer", WRITES.values(), ids=WRITES)
def test_a_weight_that_changes_after_it_was_cast_ahead_is_cast_again(cuda, writer):
    def results(**options):
        model, x = layers(), nove.ones(4, 8).cuda()
        write = writer(model[2].weight)
        model[2].register_forward_pre_hook(lambda *_: (write(), None)[1])
        with nove.no_grad():
            return [forward(model, x, **options).tolist() for _ in range(3)]

    assert results() == results(cache_enabled=False)


def test_an_input_is_cast_once_for_layers_in_a_row_unless_it_changes(card):
    first, second = layers(2)
    x = nove.randn(4, 8).cuda()
    assert names(card, lambda: forward(lambda x: (first(x), second(x)), x)).count("copy_array") == 1
    found = forward(lambda x: (first(x), second(x.mul_(2)))[1], x)
    assert nove.equal(found, forward(second, x))
    found = forward(lambda data: (first(data), x.mul_(2), second(data))[2], x.data)
    assert nove.equal(found, forward(second, x))


def test_gradients_accumulate_and_are_zeroed_in_one_launch(card):
    model, x = layers(), nove.randn(4, 8).cuda()
    model(x).sum().backward()
    once, loss = [param.grad.clone() for param in model.parameters()], model(x).sum()
    launched = names(card, loss.backward)
    assert launched.count("update") == 1 and "map_add" not in launched
    assert all(nove.equal(p.grad, 2 * g) for p, g in zip(model.parameters(), once, strict=True))
    assert names(card, lambda: model.zero_grad(set_to_none=False)) == ["update"]
    assert not any(param.grad.any() for param in model.parameters())


def test_a_hook_or_an_error_finds_the_gradients_so_far_added(cuda):
    model, x, seen = layers(2), nove.randn(4, 8).cuda(), []
    model(x).sum().backward()

    def hook(grad):
        seen.append(model[1].bias.grad.tolist())
        raise KeyError

    (hidden := model[0](x)).register_hook(hook)
    with pytest.raises(KeyError):
        model[1](hidden).sum().backward()
    assert seen == [[8] * 8]


def test_more_tensors_than_a_launch_takes_in_any_alignment(cuda):
    def stepped(device):
        flat = nove.linspace(-1, 1, 9000).to(device)
        params = [nn.Parameter(x) for x in flat.split([*range(80), 9000 - sum(range(80))])[::-1]]
        for param in params:
            param.grad = param.detach() * 3
        norm = nn.utils.clip_grad_norm_(params, 1.0)
        nove.optim.AdamW(params, 0.1).step()
        return nove.cat([flat, norm[None]]).cpu()

    assert nove.allclose(stepped("cuda"), stepped("cpu"), atol=1e-6)


def _chain(x, weight, bias):
    y = F.gelu(x @ weight + bias) * 0.3 + x
    return nove.where(y > 0, y, y * y).float() - 1


def test_a_compiled_chain_is_one_kernel_with_the_same_bits(card):
    arguments = [nove.randn(shape).bfloat16().cuda() for shape in [(32, 40), (40, 40), (40,)]]
    compiled = nove.compile(_chain, fullgraph=True)
    results = [compiled(*arguments) for _ in range(4)]
    assert all(nove.equal(x, _chain(*arguments)) for x in results)
    assert len(card.launches(lambda: compiled(*arguments))) == 2


DROPS = {
    "residual": lambda x: F.dropout(x, 0.3) + x.float(),
    "channels last": lambda x: F.dropout(x.permute(0, 3, 1, 2) * 2, 0.3) + 1,
    "of a transpose": lambda x: F.dropout(x.mT, 0.3) + x.mT,
    "of which a part is read": lambda x: F.dropout(x, 0.3)[1:, :, 1::2].mT * 2,
}


@pytest.mark.parametrize("function", DROPS.values(), ids=DROPS)
def test_compiled_dropout_is_fused_and_drops_the_same_elements(card, function):
    x, compiled = nove.randn(2, 6, 8, 16).bfloat16().cuda(), nove.compile(function, fullgraph=True)

    def results(function):
        nove.manual_seed(0)
        return [function(x).tolist() for _ in range(4)]

    assert results(compiled) == results(function)
    assert len(card.launches(lambda: compiled(x))) == 2  # with the one that puts the key there


def _trained(model, compiles):
    optimizer = nove.optim.AdamW(model.parameters(), 0.01)
    schedule = nove.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)
    x = nove.linspace(-1, 1, 32).view(4, 8).cuda()

    def step(x):
        optimizer.zero_grad()
        hidden = F.dropout(forward(model[0], x).relu(), 0.3) + x
        noisy = F.dropout(hidden + nove.randn_like(x), 0.2)
        loss = forward(model[1], noisy).float().square().mean()
        loss.backward()
        optimizer.step()
        schedule.step()
        return loss

    run = nove.compile(step, fullgraph=True) if compiles else step
    nove.manual_seed(1)
    losses = [run(x).item() for _ in range(6)]
    return losses, optimizer.state_dict(), lambda: run(x)


def test_a_compiled_step_reads_what_changes_from_the_gpu_and_equals_eager(card, monkeypatch):
    from nove_cuda import launch

    model = layers(2)
    eager, compiled = _trained(copy.deepcopy(model), False), _trained(model, True)
    assert compiled[0] == eager[0]
    for ours, theirs in zip(*(x[1]["state"].values() for x in (compiled, eager)), strict=True):
        assert all(nove.equal(ours[name], theirs[name]) for name in theirs)

    # With the numbers that go to the GPU spoiled, the host's copies must not save the step.
    before = [param.detach().clone() for param in model.parameters()]
    for key, start in [*launch._starters.items()]:
        if key[0] == "numbers.put_words":
            spoiled = lambda *args, start=start: start(*args[:-1], b"\xff" * len(args[-1]))  # noqa: E731
            monkeypatch.setitem(launch._starters, key, spoiled)
    launched = names(card, compiled[2])
    assert (launched.count("put_words"), launched.count("update")) == (3, 2)  # the casts, and AdamW
    assert all(x.isfinite().all() for x in before) and model[0].weight.isnan().all()


def test_a_compiled_write_sees_an_argument_that_shares_its_memory(cuda):
    def function(x, y):
        doubled = y * 2
        x.add_(1)
        return doubled + x

    compiled = nove.compile(function)
    for _ in range(4):
        x = nove.ones(8, device="cuda")
        assert compiled(x, x.as_strided((8,), (1,))).tolist() == [4] * 8
