"""When calls are traced, and the store's promises under a compiled step."""

import copy
import gc
import pickle
import threading
import tracemalloc
import warnings
import weakref

import pytest

import nove
import nove.nn.functional as F
from nove import nn, optim
from nove.compiler import explain, function
from nove.compiler.module import function_of
from nove.errors import AutogradError, CompileError, DTypeError
from tests.compiler.checks import assert_alike, replays, warmed
from tests.traces import portable_kernels


def training(seed=0, inside=None):
    nove.manual_seed(seed)
    model = nn.Sequential(
        nn.Linear(4, 8), nn.Tanh(), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3)
    )
    optimizer = optim.AdamW(model.parameters(), 0.01)
    schedule = optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=5000)

    def step(x, labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        schedule.step()
        return loss

    return step, {"model": model, "optimizer": optimizer, "schedule": schedule}


def batch(rows=6):
    return nove.randn(rows, 4), nove.randint(3, (rows,))


def test_a_schedule_may_be_stepped_within_it():
    found = []
    for prepare in nove.compile, lambda step: step:
        step, state = training()
        step = prepare(step)
        found.append([[step(*batch()) for _ in range(20)], state["schedule"].state_dict()])
        assert prepare is not nove.compile or replays(step) == 18
    assert_alike(*found, 1e-3)


def test_a_rate_that_it_reads_itself_is_never_stale(portable):
    weight = nn.Parameter(nove.zeros(1))
    optimizer = optim.SGD([weight], 1.0)
    schedule = optim.lr_scheduler.StepLR(optimizer, 5, 0.5)

    def by_group():
        schedule.step()
        return nove.tensor(optimizer.param_groups[0]["lr"])

    def by_schedule():
        schedule.step()
        return nove.tensor(schedule.get_last_lr()[0])

    def by_state():
        schedule.step()
        return nove.tensor(schedule.state_dict()["_last_lr"][0])

    for compiled in map(nove.compile, (by_group, by_schedule, by_state)):
        for _ in range(12):
            assert compiled().item() == optimizer.param_groups[0]["lr"]


def test_a_resume_is_bit_exact(tmp_path):
    def run(folder, stop):
        step, state = training()
        step, checkpointer = nove.compile(step), nove.Checkpointer(tmp_path / folder, state)
        with checkpointer:
            done = checkpointer.restore()
            for _ in range(done or 0, stop):
                step(*batch())
            checkpointer.save(stop)
        return [*state["model"].state_dict().values()]

    run("parts", 5)
    run("parts", 6)
    assert_alike(run("parts", 12), run("whole", 12))


def test_a_load_is_noticed_and_its_hooks_run(tmp_path):
    (step, state), (eager, other) = training(), training(1)
    step, seen = nove.compile(step), []
    warmed(step, *batch())
    for _ in range(3):
        eager(*batch())
    other["model"].store.save(tmp_path / "m.safetensors")
    state["model"].store.register_load_hook(lambda path, store: seen.append(path))
    state["model"].store.load(tmp_path / "m.safetensors")
    for name in "optimizer", "schedule":
        state[name].load_state_dict(other[name].state_dict())
    given, stream, before = batch(), nove.get_rng_state(), replays(step)
    found = [step(*given), state["model"].state_dict()]
    nove.set_rng_state(stream)
    assert_alike(found, [eager(*given), other["model"].state_dict()], 1e-3)
    assert replays(step) == before + 1 and len(seen) == 1


def test_step_counts_that_a_load_has_made_unequal_stay_so(portable):
    step, state = training()
    warmed(step := nove.compile(step), *batch())
    counts = [own["step"] for own in state["optimizer"].state.values()]
    counts[1].fill_(50)
    step(*batch())
    assert [count.item() for count in counts[:3]] == [4, 51, 4]


def test_a_save_from_another_thread_sees_one_moment():
    model = nn.ParameterList(nn.Parameter(nove.zeros(20_000)) for _ in range(6))
    optimizers = [optim.SGD([param], 1.0) for param in model]

    @nove.compile(fullgraph=True)
    def step():
        for param, optimizer in zip(model, optimizers, strict=True):
            param.grad = nove.ones_like(param)
            optimizer.step()

    warmed(step)
    thread, moments = threading.Thread(target=lambda: [step() for _ in range(300)]), []
    thread.start()
    while thread.is_alive():
        moments.append(nove.cat([*model.store.snapshot().values()]))
    assert moments and all(x.min() == x.max() for x in moments)


def test_a_graph_from_before_a_replayed_write_refuses_its_backward(portable):
    weight = nove.ones(2, requires_grad=True)
    warmed(change := nove.compile(lambda: weight.detach().mul_(2)))
    loss = (weight * weight).sum()
    change()
    with pytest.raises(AutogradError, match="changed after the forward pass"):
        loss.backward()


def test_results_stay_valid_and_threads_may_share_a_function():
    compiled, found = nove.compile(lambda x: (x.tanh() @ x.T).sum(0) + nove.ones(64)), {}
    warmed(compiled, nove.zeros(64, 64))
    inputs = [nove.randn(64, 64) for _ in range(4)]

    def run(number):
        found[number] = [compiled(inputs[number]) for _ in range(100)]

    threads = [threading.Thread(target=run, args=(number,)) for number in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    for number, x in enumerate(inputs):
        assert_alike(found[number], [compiled(x)] * 100)
        assert_alike(found[number][0], compiled.__wrapped__(x), 1e-5)


def test_a_constant_result_is_new_each_time(portable):
    compiled = nove.compile(lambda: (nove.arange(3), nove.arange(3), nove.zeros(2)))
    for tensor in warmed(compiled):
        assert tensor.add_(5)[0] == 5
    assert [x.tolist() for x in compiled()] == [[0, 1, 2], [0, 1, 2], [0, 0]]


def test_a_bad_label_raises_in_a_replay_before_the_update():
    step, state = training()
    warmed(step := nove.compile(step), *batch())
    before = [param.detach().clone() for param in state["model"].parameters()]
    with pytest.raises(IndexError, match="label 7 is out of range"):
        step(nove.randn(6, 4), nove.full((6,), 7))
    assert all(map(nove.equal, before, state["model"].parameters()))
    assert step(*batch()).isfinite()


def test_traces_that_keep_changing_are_given_up_with_one_warning(portable):
    options = {"scale": 0}
    compiled = nove.compile(lambda x: x * options["scale"])
    with pytest.warns(UserWarning, match=r"options\['scale'\] keeps changing") as caught:
        for options["scale"] in range(200):
            assert compiled(nove.ones(1)).item() == options["scale"]
    assert sum("gives up" in str(each.message) for each in caught) == 1
    assert function_of(compiled)._traces == function.FREE_TRACES
    assert "keeps changing" in explain(compiled)
    for _ in range(500):
        compiled(nove.ones(1))
    assert replays(compiled) > 100  # once it has settled


def test_200_lengths_are_not_traced_200_times_and_memory_stays_flat():
    step, _ = training()
    step, sizes = nove.compile(step), []
    with pytest.warns(UserWarning, match="shape or form of a tensor among its arguments"):
        for rows in range(2, 202):
            step(*batch(rows))
    tracemalloc.start()
    try:
        for _ in range(2):
            for rows in range(2, 202):
                step(*batch(rows))
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert function_of(step)._traces == function.FREE_TRACES
    assert sizes[1] - sizes[0] < 200_000


def test_it_keeps_few_traces(portable, monkeypatch):
    monkeypatch.setattr(function, "MOST_TRACES", 3)
    compiled = nove.compile(lambda x: x + 1)
    for size in 1, 2, 3, 1, 4, 5:
        warmed(compiled, nove.ones(size))
    assert [line for line in explain(compiled).splitlines() if "Trace" in line] == [
        f"Trace {number}, for float32[{size}]:" for number, size in enumerate([1, 4, 5], 1)
    ]
    nove.compiler.reset()
    assert "Trace" not in explain(compiled)


def test_without_the_tuned_kernels_it_says_once_that_it_gains_little():
    function._say_that_it_gains_little.cache_clear()
    with portable_kernels(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for model in nn.Sigmoid(), nove.sigmoid:
            assert warmed(nove.compile(model), nove.zeros(1)).item() == 0.5
    assert [(str(x.message)[:25], x.filename) for x in caught] == [
        ("nove.compile gains little", warmed.__code__.co_filename)
    ]


def test_a_compiled_module_is_its_module_in_all_but_the_call(tmp_path, portable):
    model = training()[1]["model"]
    compiled, x = nove.compile(model, mode="max-autotune", dynamic=True), nove.randn(3, 4)
    assert compiled.store is model.store and compiled._orig_mod is model
    assert [*compiled.state_dict()] == [*model.state_dict()]
    assert len(compiled) == 5 and compiled[0] is model[0] and [*compiled] == [*model]
    assert not compiled.eval().training and not model.training
    for twin in copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled)):
        assert twin.store is twin.module.store is not model.store
        assert_alike(warmed(twin, x), model(x), 1e-5)
    assert nove.compile(compiled).module is model and nove.compile(model, disable=True) is model
    parent = nn.Sequential(compiled)
    assert [*parent.state_dict()] == [f"0.{name}" for name in model.state_dict()]
    assert_alike(warmed(nove.compile(parent), x), model(x), 1e-5)


def test_a_module_can_be_compiled_in_place(portable):
    model, x = nn.Linear(4, 2), nove.randn(3, 4)
    model.compile(fullgraph=True)
    for twin in model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        with nove.no_grad():
            twin.bias.add_(1)
            assert_alike(warmed(twin, x), F.linear(x, twin.weight, twin.bias), 1e-5)


def test_a_model_is_freed_with_its_compiled_form(portable):
    model = nn.Linear(2, 2)
    weight = weakref.ref(model.weight)
    with nove.no_grad():
        warmed(nove.compile(model), nove.ones(2))
    del model
    gc.collect()
    assert weight() is None


def test_bad_arguments_are_named():
    with pytest.raises(DTypeError, match="a Module or a function, not int"):
        nove.compile(3)
    with pytest.raises(DTypeError, match=r"what nove\.compile has returned"):
        explain(nn.Linear(1, 1))


def test_fullgraph_refuses_to_give_up(portable):
    compiled = nove.compile(lambda x, n: x + n, fullgraph=True)
    with pytest.raises(CompileError, match="an argument of type int keeps changing"):
        for n in range(50):
            compiled(nove.ones(1), n)


def test_a_profile_sees_the_ops(portable):
    warmed(compiled := nove.compile(lambda x: x.exp()), nove.ones(2))
    with nove.profile() as profile:
        compiled(nove.ones(2))
    assert "exp" in str(profile)


@pytest.mark.parametrize("autocast", [None, nove.bfloat16])
def test_the_trainer_compiles_its_model_and_resumes_exactly(autocast, tmp_path):
    def fit(folder, epochs, **options):
        model = training()[1]["model"]
        loader = nove.data.DataLoader(nove.data.TensorDataset(*batch(40)), 8, shuffle=True)
        options |= {"folder": tmp_path / folder, "progress": False, "autocast": autocast}
        trainer = nove.Trainer(
            model, optim.SGD(model.parameters(), 0.1), F.cross_entropy, **options
        )
        trainer.fit(loader, loader, epochs=epochs)
        return trainer, [*model.state_dict().values()]

    trainer, whole = fit("whole", 3, compile=True)
    assert replays(trainer._objective._called()) > 20
    fit("parts", 1, compile=True)
    assert_alike(fit("parts", 3, compile=True)[1], whole)
    assert_alike(whole, fit("eager", 3)[1], 0.05 if autocast else 1e-4)
