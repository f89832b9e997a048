"""Random training scripts, stopped at random, end with the bits of an undisturbed run.

Most take over the run of an earlier version of the script, which differed in some of `EDITS`.
NOVE_SCRIPT_SEEDS=0:500 tries that range of seeds. `tests/distributed/test_trainer.py` runs the
same scripts on two ranks.
"""

import contextlib
import itertools
import os
import random
import shutil
import signal
import types

import numpy as np
import pytest

import nove
import nove.nn.functional as F
from nove import Trainer, nn, optim
from nove import distributed as dist
from nove.data import DataLoader, IterableDataset, Sampler, Subset
from nove.distributed.ranks import Ranks
from nove.optim import lr_scheduler as schedules
from nove.train import Accuracy, Callback, EarlyStopping
from nove.utils.data import DistributedSampler
from tests.train.runs import Noisy, bits, steps_in

SEEDS = range(*map(int, os.environ.get("NOVE_SCRIPT_SEEDS", "0:8").split(":")))
EDITS = ["callback", "metric", "schedule", "ema", "batch size", "data"]


class Killed(BaseException):
    pass


class ByEpoch(Sampler):
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return iter(random.Random(self.epoch).sample(range(16), 12 + 2 * (self.epoch % 2)))


class OwnLoader:
    def __init__(self):
        self.given = 0

    def __iter__(self):
        for _ in range(3):
            self.given += 1
            yield nove.arange(16.0).mul(self.given).sin().view(4, 4), nove.tensor([0, 1, 2, 0])

    def state_dict(self):
        return {"given": self.given}

    def load_state_dict(self, state):
        self.given = state["given"]


class Stream(IterableDataset):
    def __init__(self, length):
        self.length = length

    def __iter__(self):
        return (Noisy()[index] for index in itertools.islice(itertools.count(), self.length))


def as_mapping(samples):
    inputs, labels = nove.data.default_collate(samples)
    return {"input": inputs, "label": labels}


def own_step(model, batch):
    inputs, labels = batch.values() if isinstance(batch, dict) else batch
    output = model(inputs)
    return {"loss": F.cross_entropy(output, labels), "output": output, "size": output.norm()}


def rank():
    return dist.get_rank() if dist.is_initialized() else 0


def a_loader(chance, before, endless=False):
    size, kind = chance.choice([4, 6, 8]), chance.random()
    size = {4: 6, 6: 8, 8: 4}[size] if "batch size" in before else size
    data = Subset(Noisy(), range(12 if "data" in before else 16))
    collate = chance.choice([None, as_mapping])
    if chance.random() < (0.3 if endless else 0.1):
        return DataLoader(Stream(None if endless else 16), size, collate_fn=collate)
    if dist.is_initialized() and kind > 0.35:
        return DataLoader(data, size // 2, sampler=DistributedSampler(data), collate_fn=collate)
    if kind < 0.1:
        return [(nove.randn(6, 4), nove.randint(3, (6,))) for _ in range(3)]
    if kind < 0.2:
        return OwnLoader()
    if kind < 0.35:
        return DataLoader(Noisy(), size, sampler=ByEpoch())
    workers = {"num_workers": 1, "persistent_workers": chance.random() < 0.5} if kind > 0.9 else {}
    return DataLoader(data, size, shuffle=True, collate_fn=collate, **workers)


def an_optimizer(chance, model):
    params = [param for param in model.parameters() if param.requires_grad]
    if chance.random() < 0.5:
        return optim.SGD(params, chance.uniform(0.01, 0.1), momentum=0.9)
    return optim.AdamW(params, chance.uniform(0.01, 0.1))


def a_schedule(chance, optimizer):
    decay = chance.uniform(0.8, 0.99)
    return chance.choice(
        [
            lambda: None,
            lambda: schedules.LambdaLR(optimizer, lambda step: decay**step),
            lambda: schedules.StepLR(optimizer, 2, decay),
            lambda: schedules.CosineAnnealingLR(optimizer, 30),
            lambda: schedules.OneCycleLR(optimizer, 0.1, 80),
            lambda: schedules.ReduceLROnPlateau(optimizer, patience=0, threshold=0.2),
        ]
    )()


def unfreeze(trainer, chance, loader):
    trainer.model.store.unfreeze()
    trainer.model.train()
    held = {param for group in trainer.optimizer.param_groups for param in group["params"]}
    if params := [param for param in trainer.model.parameters() if param not in held]:
        trainer.optimizer.add_param_group({"params": params, "lr": 0.01})
        if not isinstance(trainer.scheduler, schedules.StepLR | None):
            trainer.scheduler = a_schedule(chance, trainer.optimizer)


def new_optimizer(trainer, chance, loader):
    trainer.optimizer = an_optimizer(chance, trainer.model)
    trainer.scheduler = a_schedule(chance, trainer.optimizer)


def only_new_optimizer(trainer, chance, loader):
    trainer.optimizer = an_optimizer(chance, trainer.model)


def new_schedule(trainer, chance, loader):
    trainer.scheduler = a_schedule(chance, trainer.optimizer)


def new_head(trainer, chance, loader):
    width = chance.choice([3, 4, 5])
    trainer.model[3] = nn.Linear(8, width)
    new_optimizer(trainer, chance, loader)


def halve_rate(trainer, chance, loader):
    for group in trainer.optimizer.param_groups:
        group["lr"] *= 0.5


def peek(trainer, chance, loader):
    if isinstance(loader, DataLoader):
        next(iter(loader))


def is_endless(loader):
    return getattr(getattr(loader, "dataset", None), "length", 0) is None


def evaluate(trainer, chance, loader):
    if isinstance(loader, DataLoader) and not is_endless(loader):
        trainer.evaluate(loader)


def fix_norm(trainer, chance, loader):
    trainer.model[1].eval()


def reseed(trainer, chance, loader):
    nove.manual_seed(chance.randrange(1000))


def stop(trainer, chance, loader):
    trainer.stop()


CHANGES = [unfreeze, new_optimizer, new_schedule, new_head, halve_rate, peek, evaluate, fix_norm]
CHANGES += [reseed, only_new_optimizer]


class Once(Callback):
    """Acts at its `at`-th chance, which it knows by a counter that it saves."""

    def __init__(self, event, at, action, seed, loaders):
        self.event, self.at, self.calls = event, at, 0
        self.act = lambda trainer: action(trainer, random.Random(seed), loaders[-1])

    def count(self, event, trainer):
        self.calls += event == self.event
        if event == self.event and self.calls == self.at:
            self.act(trainer)

    def on_epoch_start(self, trainer):
        self.count("epoch_start", trainer)

    def on_step_end(self, trainer, row):
        self.count("step_end", trainer)

    def on_epoch_end(self, trainer, row):
        self.count("epoch_end", trainer)

    def state_dict(self):
        return {"calls": self.calls}

    def load_state_dict(self, state):
        self.calls = state["calls"]


class Preview(Callback):
    def __init__(self, loaders):
        self.loaders = loaders

    def on_fit_start(self, trainer):
        peek(trainer, None, self.loaders[-1])
        nove.rand(1)
        trainer.model.store.freeze("0")
        trainer.model[2].eval()


class Draws(Callback):
    def on_checkpoint(self, trainer, path, step):
        assert (path / "manifest.json").exists()
        nove.rand(1)


class Mishap(Callback):
    def __init__(self, step, how):
        self.step, self.how = step, how

    def on_fit_start(self, trainer):
        # With no `on_step_end`, the Trainer reads and logs its steps some at a time.
        if self.step is None:
            self.on_step_end = types.MethodType(Callback.on_step_end, self)

    def on_step_end(self, trainer, row):
        if row["step"] == self.step and self.how == "kill":
            raise Killed
        if row["step"] == self.step and self.how == "later":
            trainer.model[1].register_forward_pre_hook(self.signal_in_validation)
        elif row["step"] == self.step and not rank():
            os.kill(os.getpid(), self.how)

    def signal_in_validation(self, module, args):
        in_fit = signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL  # or it would end pytest
        if in_fit and not nove.is_grad_enabled() and self.step and not rank():
            self.step = None
            os.kill(os.getpid(), signal.SIGTERM)


def edits_of(seed):
    """Any three seeds in a row have each of them."""
    chance = random.Random(f"edits {seed}")
    return [[*chance.sample(EDITS[:4], 2), chance.choice(EDITS[4:])], [], EDITS][seed % 3]


def script(seed, folder, mishap, edited=True):
    edits = edits_of(seed)
    before = [] if edited else edits
    chance = random.Random(seed)
    nove.manual_seed(seed), np.random.seed(seed), random.seed(seed)
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 3))
    if chance.random() < 0.6:
        model.store.freeze("0")
    if chance.random() < 0.3:
        model[1].eval()
    by_steps = chance.random() < 0.5
    optimizer, loaders = an_optimizer(chance, model), [a_loader(chance, before, by_steps)]
    callbacks = [Preview(loaders)] if chance.random() < 0.2 else []
    # `unfreeze` goes by the kind of schedule, and a hook that is replayed must do as it did.
    actions = [each for each in CHANGES if each is not unfreeze or "schedule" not in edits]
    for action in chance.choices(actions, k=chance.randrange(4)):
        event = chance.choice(["epoch_start", "step_end", "epoch_end"])
        at = chance.randint(1, 9 if event == "step_end" else 4)
        callbacks.append(Once(event, at, action, chance.random(), loaders))
    fits = chance.randint(1, 3)
    if fits > 1 and chance.random() < 0.3:
        callbacks.append(Once("step_end", 1, stop, 0, loaders))
    if chance.random() < 0.2:
        callbacks.append(EarlyStopping("loss", patience=2))
    if edited and "callback" in edits:
        callbacks.append(Once("step_end", 2, halve_rate, 0, loaders))
    ema = 0.8 if (chance.random() < 0.5 or "ema" in edits) and "ema" not in before else None
    schedule, own_chance = None, random.Random(chance.random())
    if "schedule" not in before:
        schedule = a_schedule(own_chance, optimizer)
    trainer = Trainer(
        model,
        optimizer,
        **chance.choice([{"loss": F.cross_entropy}, {"step": own_step}]),
        ema=ema,
        trainable_only=chance.random() < 0.4,
        config={"seed": seed},
        scheduler=schedule,
        scheduler_interval=chance.choice(["step", "epoch"]),
        metrics=[] if "metric" in before else [Accuracy()],
        callbacks=[*callbacks, Draws(), mishap],
        accumulate=chance.choice([1, 1, 2, 3]),
        scaler=nove.amp.GradScaler(growth_interval=3) if chance.random() < 0.2 else None,
        folder=folder,
        save_every=chance.choice([None, 1, 2, 3]),
        best="loss",
        keep=chance.choice([1, 3]),
        progress=False,
    )
    seen = []
    for number in range(fits):
        if number and chance.random() < 0.6:
            others = [a_loader(chance, before), a_loader(chance, before)]
            loaders.append(chance.choice([*others, loaders[0]]))
        for action in chance.sample(
            CHANGES if number else [peek], chance.randrange(2 + bool(number))
        ):
            action(trainer, random.Random(chance.random()), loaders[-1])
        train, every = loaders[-1], chance.choice([None, None, 1, 2, 3])
        # A pass over a loader with a state of its own would move that state within the epoch.
        shared = None if is_endless(train) or isinstance(train, OwnLoader) else train
        val = chance.choice([None, shared, a_loader(chance, before)])
        limit = {"epochs": trainer.epoch + chance.randint(1, 2)}
        if is_endless(train) or chance.random() < (0.8 if by_steps else 0.2):
            limit = {"steps": trainer.step + chance.randint(1, 7)}
        history = trainer.fit(train, val, **limit, validate_every=every)
        with trainer.averaged() if ema else contextlib.nullcontext():
            averaged = bits(model)
        seen.append([repr(history), bits(model), averaged])  # a new metric may begin with NaN
    log = (folder / "log.jsonl").read_text()
    return (
        trainer.step,
        seen,
        bits([trainer.optimizer, trainer.scheduler]),
        log,
        nove.rand(1).item(),
    )


def begin_before_edits(seed, folder, chance):
    """Leave a stopped run of the earlier script in both folders. Gives the last step it took."""
    step, how = chance.randint(1, 3), chance.choice([signal.SIGTERM, signal.SIGTERM, "later"])
    with contextlib.suppress(SystemExit):
        script(seed, folder / "whole", Mishap(step, how), edited=False)
    Ranks().on_main("copying", shutil.copytree, folder / "whole", folder / "stopped")
    return steps_in(folder / "whole")[-1]


def check(seed, folder):
    chance = random.Random(f"mishaps {seed}")
    begun = begin_before_edits(seed, folder, chance) if edits_of(seed) else 0
    whole = script(seed, folder / "whole", Mishap(None, None))
    later = range(begun + 1, whole[0] + 1)
    steps = chance.sample(later, min(len(later), chance.randint(1, 2)))
    hows = [chance.choice(["kill", signal.SIGTERM, signal.SIGINT, "later"]) for _ in steps]
    for step, how in zip(sorted(steps), hows, strict=True):
        try:
            script(seed, folder / "stopped", Mishap(step, how))
        except (Killed, SystemExit, KeyboardInterrupt):
            continue
        assert "later" in hows  # it came after this step, or found no validation to stop in
        break
    assert script(seed, folder / "stopped", Mishap(None, None)) == whole


@pytest.mark.filterwarnings("ignore:The schedule was made for another optimizer")
@pytest.mark.parametrize("seed", SEEDS)
def test_a_stopped_script_ends_as_an_undisturbed_one(tmp_path, seed):
    check(seed, tmp_path)
