"""A small run that uses everything a checkpoint must hold."""

import random

import numpy as np

import nove
import nove.nn.functional as F
from nove import nn, optim
from nove.data import DataLoader, Dataset
from nove.store.files.layout import list_checkpoints


class Noisy(Dataset):
    def __len__(self):
        return 16

    def __getitem__(self, index):
        clean = nove.arange(4.0).mul(index % 3 + 1).sin()
        return clean + nove.randn(4) * np.random.rand() * random.random(), index % 3


def build(seed=0, device="cpu", workers=0):
    nove.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)
    layers = nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 3)
    model = nn.Sequential(*layers).to(device)
    optimizer = optim.AdamW(model.parameters(), lr=0.05)
    scheduler = optim.lr_scheduler.LinearLR(optimizer, 0.1, total_iters=10)
    loader = DataLoader(Noisy(), 4, shuffle=True, num_workers=workers)
    return {"model": model, "optimizer": optimizer, "scheduler": scheduler, "loader": loader}


def advance(state, step, total, after=lambda step: None):
    device = state["model"][0].weight.device
    while step < total:
        for x, y in state["loader"]:
            state["optimizer"].zero_grad()
            x = x.to(device) * (1 + np.random.rand() * random.random())
            F.cross_entropy(state["model"](x), y.to(device)).backward()
            state["optimizer"].step()
            state["scheduler"].step()
            step += 1
            after(step)
            if step == total:
                break


def bits(value):
    """Any state as something that == compares exactly."""
    if hasattr(value, "state_dict"):
        return bits(value.state_dict())
    if isinstance(value, nove.Tensor):
        return str(value.dtype), value.detach().cpu().numpy().tobytes()
    if isinstance(value, dict):
        return {key: bits(item) for key, item in value.items()}
    return [bits(item) for item in value] if isinstance(value, list | tuple) else value


def steps_in(folder):
    return [checkpoint.step for checkpoint in list_checkpoints(folder)]


def flip(path, place=-1):
    data = bytearray(path.read_bytes())
    data[place] ^= 1
    path.write_bytes(data)
