"""The script of `golden/v1-fit`, which release c892299 ran until it was stopped at step 6."""

import nove
import nove.nn.functional as F
from nove.data import DataLoader
from nove.train import Accuracy, Callback, EarlyStopping
from tests.train.runs import Noisy, build


class Stop(Callback):
    def on_step_end(self, trainer, row):
        if trainer.step == 6:
            trainer.stop()


def script(folder, seed=0, callbacks=()):
    model, optimizer, scheduler, loader = build(seed).values()
    callbacks = [EarlyStopping(), Stop(), *callbacks]
    options = {"metrics": [Accuracy()], "callbacks": callbacks, "keep": 1}
    trainer = nove.Trainer(
        model, optimizer, F.cross_entropy, scheduler=scheduler, folder=folder, **options
    )
    return trainer.fit(loader, DataLoader(Noisy(), 6), epochs=3), model
