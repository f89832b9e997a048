"""A script that follows the docs. mypy accepts all of it but the lines marked as mistakes.

In strict mode an unused `type: ignore` is an error, so each mistake must be found.
"""

from pathlib import Path
from typing import Any, assert_type

import numpy as np

import nove
import nove.nn.functional as F
import nove.utils.data
from nove import Tensor, models, nn, optim
from nove.amp import GradScaler
from nove.nn.parallel import DistributedDataParallel
from nove.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from nove.store import LoadReport, load
from nove.utils.checkpoint import checkpoint
from nove.utils.data import DataLoader, Dataset, TensorDataset, random_split
from nove.utils.data.distributed import DistributedSampler


def tensors() -> None:
    x = nove.randn(4, 3, requires_grad=True, dtype=nove.float32, device="cpu")
    y = nove.from_numpy(np.ones((4, 3), np.float32))
    assert_type((2 * x + y / 3 - 1) @ y.T, Tensor)
    assert_type(x.exp().clamp(min=0).sum(dim=1, keepdim=True).view(-1)[1:], Tensor)
    assert_type(nove.cat([x, y]).to(nove.bfloat16).float().mean(), Tensor)
    assert_type(nove.where(x > 0, nove.tanh(x), -(x.abs() ** 2)), Tensor)
    assert_type(x.max(), Tensor)
    values, indices = x.max(dim=1)
    assert_type(values + indices + x.topk(2).values, Tensor)
    assert_type(x.size(0) + x.shape[1] + x.numel() + len(x), int)
    x.square().sum().backward()
    assert x.grad is not None
    with nove.no_grad():
        assert_type(x.add_(y, alpha=0.1).mul_(2).clamp_(0, 1).relu_().sqrt_(), Tensor)
        assert_type(y.zero_().fill_(1).copy_(x).normal_().uniform_(0, 1), Tensor)
        assert_type(y.masked_fill_(y > 0, 0.0).addcmul_(x, x).lerp_(x, 0.5).div_(2), Tensor)
        x -= 0.1 * x.grad
        y[0, :2] = 1
    x.grad = None
    print(f"{x.detach().cpu().sum().item():.3f}", float(y[0, 0]), y.tolist(), y.numpy().shape)


class Net(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, width), nn.BatchNorm1d(width), nn.ReLU())
        self.blocks = nn.ModuleList(nn.Linear(width, width) for _ in range(2))
        self.head = nn.Linear(width, 2, bias=False)
        self.gain = nn.Parameter(nove.ones(width))
        self.register_buffer("offset", nove.zeros(width))
        nn.init.xavier_uniform_(self.head.weight)
        nn.init.zeros_(self.body[0].bias)

    def forward(self, x: Tensor) -> Tensor:
        x = self.body(x) * self.gain + self.offset
        for block in self.blocks:
            x = F.dropout(F.gelu(checkpoint(block, x)), 0.1, self.training)
        return self.head(x)


class Square(nove.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (x,) = ctx.saved_tensors
        return 2 * x * grad


class Points(Dataset[tuple[Tensor, int]]):
    def __len__(self) -> int:
        return 8

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return nove.randn(3), index % 2


def stores(model: Net) -> None:
    model.store.freeze("body")
    model.store.save(Path("run"))
    model.store.load("run")
    assert_type(model.store.transfer("run", skip="head"), LoadReport)
    nove.save({"model": model.state_dict(), "epoch": 1}, "state.safetensors")
    model.load_state_dict(nove.load("state.safetensors", map_location="cpu")["model"])
    model.load_state_dict(nove.store.load("state.safetensors")["model"], strict=False)
    print(load("state.safetensors")["epoch"], nove.ParamStore("own").state_dict())


def a_loop() -> None:
    model = assert_type(Net(8).to("cpu").train(), Net)
    optimizer = optim.AdamW([{"params": model.parameters(), "lr": 0.1}], weight_decay=0.01)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=10)
    scaler, average = GradScaler("cpu"), AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn())
    loader = DataLoader(Points(), batch_size=4, sampler=DistributedSampler(Points()))
    handle = model.register_forward_hook(lambda module, args, output: print(output.shape))
    with nove.Checkpointer("run", {"model": model, "loader": loader}, keep=2) as checkpoints:
        for step, (x, target) in enumerate(loader, checkpoints.restore() + 1):
            optimizer.zero_grad()
            with nove.autocast("cpu", nove.float16):
                loss = F.cross_entropy(Square.apply(model(x)), target)
            scaler.scale(loss).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
            schedule.step()
            average.update_parameters(model)
            checkpoints.save(step, {"loss": loss.item()})
    handle.remove()


class Report(nove.train.Callback):
    def on_epoch_end(self, trainer: nove.Trainer, row: dict[str, Any]) -> None:
        print(trainer.epoch, row["loss"])


def a_trainer() -> None:
    train, val = random_split(TensorDataset(nove.randn(8, 3), nove.randint(2, (8,))), [6, 2])
    model = DistributedDataParallel(Net(8))
    trainer = nove.Trainer(
        model,
        optim.SGD(model.parameters(), lr=0.1, momentum=0.9),
        nn.CrossEntropyLoss(),
        metrics=[nove.train.Accuracy()],
        callbacks=[nove.train.EarlyStopping(patience=2), Report()],
        folder="runs/a",
    )
    loaders = nove.utils.data.DataLoader(train, 2, shuffle=True), DataLoader([val[0]], 2)
    print(trainer.fit(*loaders, epochs=3)[-1]["val_loss"], trainer.evaluate(loaders[1]))


def pretrained() -> None:
    resnet = models.load("pretrained", num_classes=5)
    assert_type(resnet.forward_features(nove.randn(1, 3, 64, 64)), Tensor)
    resnet.fc = nn.Linear(resnet.num_features, 2)
    print(resnet.report.skipped)

    lm = models.load("gpt2", dtype=nove.bfloat16)
    lm.resize_token_embeddings(new_num_tokens=50_260)
    assert_type(lm.forward_head(lm.forward_features(nove.tensor([[1, 2]]))[:, -1]), Tensor)
    nn.quantize(lm, "nf4", layers=2)
    nn.lora.attach(lm, ["*.c_attn"], rank=4, alpha=8)
    nn.lora.save(lm, "adapter")
    models.save(lm, "tuned")

    pipe = nove.text.Pipeline(lm, quant="int8", temperature=0.7)
    assert_type(pipe.generate("the cat", max_tokens=20, stop=["\n"]).text, str)
    assert_type(pipe.chat([{"role": "user", "content": "Hello"}]).usage.total_tokens, int)
    assert_type("".join(pipe.stream("the cat", session=pipe.session())), str)


def mistakes(x: Tensor, model: models.Model, pipe: nove.text.Pipeline) -> None:
    x.reshapes(2)  # type: ignore[attr-defined]
    x.relu_().uper()  # type: ignore[attr-defined]
    nove.zeroes(2)  # type: ignore[attr-defined]
    nove.store.load()  # type: ignore[call-arg]
    nn.Linear(3, "4")  # type: ignore[arg-type]
    optim.Adam(model.parameters(), learning_rate=0.1)  # type: ignore[call-arg]
    nove.utils.data.DataLoader([], batchsize=2)  # type: ignore[call-arg]
    nove.amp.Scaler()  # type: ignore[attr-defined]
    model.resize_token_embeddings("many")  # type: ignore[arg-type]
    pipe.generate("the cat", max_token=3)  # type: ignore[call-arg]
