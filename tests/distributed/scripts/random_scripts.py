"""`random_scripts FOLDER FIRST:END`: those seeds of the Trainer's random scripts, on each rank."""

import os
import signal
import sys
import warnings
from pathlib import Path

import pytest

import nove
from nove import distributed as dist
from tests.train.trainer.test_random_scripts import check

folder, seeds = Path(sys.argv[1]), sys.argv[2]
warnings.filterwarnings("ignore", "The schedule was made for another optimizer")
dist.init_process_group()
for seed in range(*map(int, seeds.split(":"))):
    print(f"Seed {seed}", flush=True)
    check(seed, folder / str(seed))


class LateSignal(nove.train.Callback):
    def on_epoch_end(self, trainer, row):
        if dist.get_rank() == 1:
            os.kill(os.getpid(), signal.SIGTERM)


model = nove.nn.Linear(1, 1)
optimizer = nove.optim.SGD(model.parameters())
trainer = nove.Trainer(model, optimizer, nove.nn.MSELoss(), callbacks=[LateSignal()])
with pytest.raises(SystemExit):  # on both ranks, though the run is over
    trainer.fit([(nove.ones(1), nove.ones(1))])
print(f"Seeds {seeds} ended alike")
