"""`scoring FOLDER`: metrics of a model that never changes, in an epoch that is cut and resumed."""

import sys
from contextlib import suppress

import nove
from nove import distributed as dist
from nove import nn, optim, train
from nove.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group()
nove.manual_seed(0)
scores = nove.randn(62, 3, dtype=nove.float64).round(decimals=1)
tags = (scores + nove.randn(62, 3) > 0).double()


class Crash(train.Callback):
    armed = True

    def on_step_end(self, trainer, row):
        if self.armed and row["step"] == 4:
            self.armed = False
            raise ZeroDivisionError


def fit(name, offset, loss, metrics):
    data = TensorDataset(scores + offset, tags + offset)
    crash = Crash()
    while True:
        model = nn.PReLU(init=1).double()
        loaders = [DataLoader(data, 3, sampler=DistributedSampler(data)) for _ in range(2)]
        options = {"folder": f"{sys.argv[1]}/{name}", "save_every": 3, "callbacks": [crash]}
        optimizer = optim.SGD(model.parameters(), lr=0)
        trainer = nove.Trainer(model, optimizer, loss, metrics=metrics, accumulate=2, **options)
        with suppress(ZeroDivisionError):
            return trainer.fit(*loaders, epochs=1)[0]


kinds = train.Accuracy, train.Precision, train.Recall, train.AUROC, train.AveragePrecision
row = fit("tags", 0, nn.BCEWithLogitsLoss(), [kind(multilabel=True) for kind in kinds])
row |= fit("far", 1e7, nn.MSELoss(), [train.MAE(), train.RMSE(), train.R2()])
if dist.get_rank() == 0:
    nove.save({"row": row, "scores": scores, "tags": tags}, f"{sys.argv[1]}/result.safetensors")
