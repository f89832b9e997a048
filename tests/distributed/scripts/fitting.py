"""One script for any number of ranks: `fitting FOLDER [MISHAP]`. Its batches have 12 samples."""

import os
import signal
import sys
import warnings

import nove
from nove import distributed as dist
from nove import nn, optim
from nove.train import Callback, ConfusionMatrix
from nove.train.checkpoint import writer
from nove.utils.data import DataLoader, DistributedSampler, TensorDataset

folder, mishap = sys.argv[1], sys.argv[2:]
warnings.filterwarnings("ignore", "nove.compile gains little")
dist.init_process_group()
rank = dist.get_rank()
nove.manual_seed(0)
data = TensorDataset(nove.randn(61, 5, dtype=nove.float64), nove.randint(3, (61,)))
dropout = nn.Dropout(0.2 if "dropout" in folder else 0)
model = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), dropout, nn.Linear(8, 3)).double()
model = nn.parallel.DistributedDataParallel(model)
optimizer = dist.ZeroRedundancyOptimizer(model.parameters(), optim.AdamW, lr=0.01)
train, val = (
    DataLoader(data, 12 // dist.get_world_size(), sampler=DistributedSampler(data, shuffle=mixed))
    for mixed in (True, False)
)


class Mishap(Callback):
    def on_step_end(self, trainer, row):
        if (rank, row["step"]) == (1, 8) and mishap == ["sigterm"]:
            os.kill(os.getpid(), signal.SIGTERM)
        if (rank, row["step"]) == (1, 8) and mishap == ["killed"]:
            writer.write = lambda *_: os.kill(os.getpid(), signal.SIGKILL)


trainer = nove.Trainer(
    model,
    optimizer,
    nn.CrossEntropyLoss(),
    metrics=[ConfusionMatrix()],
    callbacks=[Mishap()],
    folder=folder,
    save_every=4,
    keep=None,
    compile="compiled" in folder,
)
history = trainer.fit(train, val, epochs=3)
result = {"model": model.state_dict(), "history": history, "outputs": trainer.predict(val)}
if "compiled" in folder:
    print(nove.compiler.explain(trainer._objective._called()))
own = {"rank": rank}
with nove.Checkpointer(f"{folder}/background", {"model": model, "own": own}) as checkpoints:
    checkpoints.save(1, wait=False)
    dist.barrier()
    own.clear()
    assert (checkpoints.restore(), own) == (1, {"rank": rank})
if rank == 0:
    nove.save(result, f"{folder}/result.safetensors")
