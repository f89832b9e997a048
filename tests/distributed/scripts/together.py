"""All that ranks can check among themselves, in one launch."""

import copy
import os
import sys
from types import SimpleNamespace

import pytest

import nove
import tests.strict_device  # noqa: F401
from nove import distributed as dist
from nove import nn, optim
from nove.distributed import channel, world
from nove.errors import DistributedError
from nove.train import Callback, ConfusionMatrix
from nove.train.checkpoint import restore

os.environ.pop("OMP_NUM_THREADS", None)  # BLAS has read it; the ranks are to divide the cores
THREADS_ALONE = nove.get_num_threads()
dist.init_process_group()
RANK, SIZE = dist.get_rank(), dist.get_world_size()
DDP = nn.parallel.DistributedDataParallel


def gathered(value):
    values = [None] * SIZE
    dist.all_gather_object(values, value)
    return values


def assert_same(model, other, tolerance):
    assert list(model.state_dict()) == list(other.state_dict())
    for name, value in model.state_dict().items():
        assert (value - other.state_dict()[name]).abs().max() <= tolerance, name


def collectives():
    for device in "cpu", "strict":
        for dtype in nove.float64, nove.bfloat16, nove.int64:
            x = nove.full((2, 3), RANK + 1, dtype=dtype, device=device).t()
            rows = [nove.zeros_like(x) for _ in range(SIZE)]
            dist.all_gather(rows, x)
            assert [row[2, 1].item() for row in rows] == list(range(1, SIZE + 1))
            dist.broadcast(rows[RANK], SIZE - 1)
            assert rows[RANK].tolist() == [[SIZE] * 2] * 3
            for whole in x.new_zeros(3 * SIZE, 2), x.new_zeros(SIZE, 3, 2):
                dist.all_gather_into_tensor(whole, x)
                assert whole.reshape(SIZE, 6)[:, 5].tolist() == list(range(1, SIZE + 1))
                dist.reduce_scatter_tensor(part := nove.zeros_like(x), whole)
                assert nove.equal(part, x * SIZE) and whole.max() == SIZE
            dist.reduce(part, 1, dist.ReduceOp.MIN)
            assert part[0, 0] == SIZE * (1 if RANK == 1 else RANK + 1)
            dist.all_reduce(x)
            assert x.tolist() == [[SIZE * (SIZE + 1) // 2] * 2] * 3
    mean, anyone = nove.tensor(float(RANK)), nove.tensor([RANK == 1, False])
    dist.all_reduce(mean, dist.ReduceOp.AVG)
    dist.all_reduce(anyone, dist.ReduceOp.MAX, async_op=True).wait()
    assert (mean.item(), anyone.tolist()) == ((SIZE - 1) / 2, [True, False])
    with pytest.raises(DistributedError, match=r"rank 1: all_reduce SUM of float32 \(2,\)"):
        dist.all_reduce(nove.ones(2 if RANK == 1 else 3))
    largest = nove.tensor([float("nan") if rank == RANK else 1.0 for rank in (0, 1, -1)])
    dist.all_reduce(largest, dist.ReduceOp.MAX)
    assert largest.isnan().tolist() == [True, True, False]
    assert nove.get_num_threads() == max(THREADS_ALONE // SIZE, 1)


class Awkward(nn.Module):
    """Has a tied, a frozen, a never used and a sometimes used layer."""

    def __init__(self):
        super().__init__()
        self.first, self.tied, self.frozen, self.never, self.rare = (
            nn.Linear(4, 4) for _ in range(5)
        )
        self.tied.weight = self.first.weight
        self.store.freeze("frozen")

    def forward(self, x):
        y = self.tied(self.frozen(self.first(x).tanh()))
        chosen = x[:, :1] > 1.2
        return y + self.rare(x) * chosen if chosen.any() else y


def matches_one_process(sharded):
    nove.manual_seed(0)
    alone, data = Awkward().double(), nove.randn(50, 2, 12, 4, dtype=nove.float64)
    nove.manual_seed(RANK)
    model = DDP(Awkward().double(), bucket_cap_mb=1e-4)
    assert_same(model, alone, 0)
    plain = optim.AdamW(alone.parameters(), lr=0.01)
    optimizer = optim.AdamW(model.parameters(), lr=0.01)
    if sharded:
        optimizer = dist.ZeroRedundancyOptimizer(model.parameters(), optim.AdamW, lr=0.01)
    for step, (first, second) in enumerate(data):
        for each, own in (alone, plain), (model, optimizer):
            own.zero_grad()
            if step == 25:
                each.store.unfreeze("frozen")
        (alone(first).square().mean() + alone(second).square().mean()).backward()
        with model.no_sync():
            model(first[RANK::SIZE]).square().mean().backward()
        assert step or len(set(gathered(model.first.bias.grad.sum().item()))) == SIZE
        model(second[RANK::SIZE]).square().mean().backward()
        plain.step()
        optimizer.step()
    assert_same(model, alone, 1e-9)
    assert model.never.weight.grad is None
    assert all(nove.equal(x, model.rare.weight) for x in gathered(model.rare.weight))
    if sharded:
        assert sum(gathered(len(optimizer.state))) == len(plain.state) > len(optimizer.state)
        optimizer.consolidate_state_dict()
        assert RANK or optimizer.state_dict()["state"].keys() == plain.state_dict()["state"].keys()


def buffers_and_dropout():
    nove.manual_seed(0)
    model = DDP(nn.Sequential(nn.BatchNorm1d(64), nn.Dropout()))
    output = model(nove.randn(4, 64) + RANK)
    assert len(set(gathered(str((output == 0).tolist())))) == SIZE
    means = gathered(model.module[0].running_mean)
    output.sum().backward()
    assert not nove.equal(means[0], means[1])
    assert nove.equal(model.module[0].running_mean, means[0])
    assert_same(copy.deepcopy(model), model.module, 0)

    model.module.register_buffer("mask", nove.ones(64))
    loss = (model(nove.randn(4, 64)) * model.mask).sum()
    model(nove.randn(4, 64)).sum().backward()  # sends the mask, which changes on no rank
    loss.backward()


def batch_norm_over_uneven_batches_matches_one_process():
    nove.manual_seed(0)
    alone = nn.Sequential(nn.Conv1d(2, 3, 1), nn.BatchNorm1d(3), nn.Tanh()).double()
    model = DDP(nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(alone)))
    parts = [nove.randn(rank + 1, 2, 4, dtype=nove.float64) + rank for rank in range(SIZE)]
    for each, x, scale in (alone, nove.cat(parts), 1), (model, parts[RANK], SIZE):
        (each(x).square().sum() * scale).backward()
        optim.SGD(each.parameters(), 0.1).step()
    assert_same(model, alone, 1e-12)
    assert model.eval()(parts[RANK]).allclose(alone.eval()(parts[RANK]))


def a_step_that_goes_round_the_wrapper_has_its_own_dropout():
    def step(model, x):
        masks.append(model[1](x).tolist())
        return model[0](x).sum(), 1

    nove.manual_seed(0)
    model, masks = DDP(nn.Sequential(nn.Linear(64, 1), nn.Dropout())), []
    trainer = nove.Trainer(model, optim.SGD(model.parameters()), step=step, progress=False)
    trainer.fit([nove.ones(64)], epochs=1)
    assert len(set(gathered(str(masks)))) == SIZE


def assert_averaged(model):
    grads = [param.grad.tolist() for param in model.parameters()]
    assert gathered(grads) == [grads] * SIZE
    model.zero_grad()


def no_gradient_escapes_averaging():
    x = nove.full((2,), RANK + 1.0)
    module = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    module.store.freeze("0")
    model = DDP(module)
    module.store.unfreeze("0")
    model[1](model[0](x)).sum().backward()  # not through the wrapper's forward
    assert_averaged(model)

    DDP(module)  # as a Trainer makes one, and drops it
    module(x).sum().backward()
    assert_averaged(model)

    loss = model(x).sum()
    model.requires_grad_(False)
    loss = loss + model(x).sum()
    model.requires_grad_(True)
    loss.backward()
    assert_averaged(model)

    hidden = model(x)
    module.append(nn.Linear(2, 1))  # as a forward pass that builds a layer on first use does
    module[2](hidden).sum().backward()
    assert_averaged(model)


def trainer_unfreezes_before_a_step_that_one_rank_takes():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model.store.freeze("0")

    class Unfreeze(Callback):
        def on_step_end(self, trainer, row):
            model.store.unfreeze("0")

    data = nove.data.TensorDataset(nove.randn(SIZE + 1, 2), nove.randn(SIZE + 1, 2))
    options = {"callbacks": [Unfreeze()], "progress": False}
    trainer = nove.Trainer(model, optim.SGD(model.parameters(), lr=1), nn.MSELoss(), **options)
    trainer.fit(nove.data.DataLoader(data, sampler=dist.DistributedSampler(data)))
    assert_averaged(model)
    whole = nove.data.DataLoader(data, sampler=dist.DistributedSampler(data, 1, 0))
    assert len(trainer.predict(whole)) == len(data)


def trainer_accumulates_unequal_batches():
    nove.manual_seed(0)
    alone, x, y = nn.Linear(4, 3).double(), nove.randn(14, 4).double(), nove.randint(3, (14,))
    model, data = copy.deepcopy(alone), nove.data.TensorDataset(x, y)
    loss = nn.CrossEntropyLoss()
    options = {"accumulate": 9, "metrics": [ConfusionMatrix()], "progress": False}
    trainer = nove.Trainer(model, optim.SGD(model.parameters(), lr=1), loss, **options)
    shared = nove.data.DataLoader(data, 2, sampler=dist.DistributedSampler(data))
    (row,) = trainer.fit(shared, nove.data.DataLoader(data, 4))
    loss(alone(x), y).backward()
    optim.SGD(alone.parameters(), lr=1).step()
    assert_same(model, alone, 1e-9)
    assert sum(map(sum, row["val_confusion"])) == sum(map(sum, row["confusion"])) == 14


def damage_that_one_rank_sees_counts_for_all():
    stage = restore.stage

    def faulty(checkpoint, state):
        if (RANK, checkpoint.step) == (1, 2):
            raise nove.CorruptFileError("a bad read")
        return stage(checkpoint, state)

    with nove.Checkpointer(sys.argv[1], {"model": nn.Linear(1, 1)}) as checkpoints:
        checkpoints.save(1)
        checkpoints.save(2)
        restore.stage = faulty
        with pytest.warns(UserWarning, match="a bad read"):
            assert checkpoints.restore() == 1


def large_messages_are_split():
    def limited(method):
        def call(*arguments):
            arrays = [each[0] if isinstance(each, tuple) else each for each in arguments]
            assert max(getattr(each, "nbytes", 0) for each in arrays) <= 1024
            return method(*arguments)

        return call

    calls = world.joined().calls
    names = "Iallreduce", "Ibcast", "Iallgather", "Iallgatherv", "Igatherv"
    comm = SimpleNamespace(**{name: limited(getattr(calls._comm, name)) for name in names})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(channel, "_MESSAGE_BYTES", 1024)
        patch.setattr(calls, "_comm", comm)
        collectives()
        x, rows = nove.arange(1001) * (RANK + 1), [nove.arange(1001) for _ in range(SIZE)]
        dist.all_gather(rows, x)
        assert nove.equal(nove.stack(rows), nove.arange(1001) * nove.arange(1, SIZE + 1)[:, None])
        dist.broadcast(rows[RANK], 1)
        assert nove.equal(rows[RANK], nove.arange(1001) * 2)
        dist.all_reduce(x)
        assert nove.equal(x, nove.arange(1001) * (SIZE * (SIZE + 1) // 2))
        texts = [str(list(range(500 * rank))) for rank in range(SIZE)]
        assert gathered(texts[RANK]) == texts
        assert calls.gather_values(texts[RANK], to=1) == (texts if RANK == 1 else [])


def refusals():
    with pytest.raises(nove.MismatchError, match=r"1\.weight  rank 0: float32 \(3, 2\)"):
        DDP(nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 4 if RANK == 1 else 3)))
    model = DDP(nn.Linear(2, 2))
    with pytest.raises(DistributedError, match="rank 0: the backward pass"):
        dist.barrier() if RANK else model(nove.ones(2)).sum().backward()
    twin = DDP(nn.Linear(2, 2))
    with pytest.raises(DistributedError, match="out of step"):
        (twin if RANK else model)(nove.ones(2)).sum().backward()


collectives()
large_messages_are_split()
matches_one_process(sharded=False)
matches_one_process(sharded=True)
buffers_and_dropout()
batch_norm_over_uneven_batches_matches_one_process()
a_step_that_goes_round_the_wrapper_has_its_own_dropout()
no_gradient_escapes_averaging()
trainer_unfreezes_before_a_step_that_one_rank_takes()
trainer_accumulates_unequal_batches()
damage_that_one_rank_sees_counts_for_all()
refusals()
print("all checked")
