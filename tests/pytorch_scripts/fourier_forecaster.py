"""Forecasts sums of sinusoids with a complex linear map between Fourier coefficients."""

import argparse
import os
import random

import numpy as np
import torch
import torch.fft
import torch.nn as nn
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader
from torch.utils.data.dataset import Dataset


class Windows(Dataset):
    def __init__(self, series, seq_len, pred_len):
        self.series, self.seq_len, self.pred_len = series, seq_len, pred_len

    def __len__(self):
        return len(self.series) - self.seq_len - self.pred_len + 1

    def __getitem__(self, start):
        split = start + self.seq_len
        return self.series[start:split], self.series[split : split + self.pred_len]


class Forecaster(nn.Module):
    def __init__(self, seq_len, pred_len, channels, modes):
        super().__init__()
        self.pred_len, self.total, self.modes = pred_len, seq_len + pred_len, modes
        self.new_modes = modes * self.total // seq_len
        weight = torch.rand(channels, modes, self.new_modes, dtype=torch.cfloat) / modes
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.zeros(channels, self.new_modes, 2))

    def forward(self, x):
        mean = x.mean(1, keepdim=True).detach()
        std = torch.sqrt(torch.var(x, dim=1, keepdim=True, unbiased=False) + 1e-5)
        spectrum = torch.fft.rfft(((x - mean) / std).permute(0, 2, 1), dim=-1, norm="ortho")
        longer = torch.zeros(
            *spectrum.shape[:2], self.total // 2 + 1, dtype=torch.cfloat, device=x.device
        )
        mixed = torch.einsum("bci,cio->bco", spectrum[:, :, : self.modes], self.weight)
        longer[:, :, : self.new_modes] = mixed + torch.view_as_complex(self.bias)
        y = torch.fft.irfft(longer, n=self.total, norm="ortho").transpose(1, 2)
        return y[:, -self.pred_len :] * std + mean


def evaluate(model, loader, device):
    model.eval()
    with torch.no_grad():
        errors = [(model(x.float().to(device)).cpu() - y).pow(2).mean().item() for x, y in loader]
    model.train()
    return np.average(errors)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--seq_len", type=int, default=48)
    parser.add_argument("--pred_len", type=int, default=24)
    parser.add_argument("--modes", type=int, default=12)
    parser.add_argument("--train_epochs", type=int, default=8)
    parser.add_argument("--num_workers", type=int, default=1)
    parser.add_argument("--checkpoints", default="./checkpoints")
    parser.add_argument("--seed", type=int, default=2021)
    args = parser.parse_args()

    random.seed(args.seed)
    np.random.seed(args.seed)
    torch.manual_seed(args.seed)
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.set_printoptions(precision=2, sci_mode=False)
    found = torch.accelerator.is_available()
    device = torch.accelerator.current_accelerator() if found else torch.device("cpu")

    time = np.arange(900)[:, None]
    series = np.sin(2 * np.pi * time / [17, 29]) + 0.5 * np.cos(2 * np.pi * time / [7, 11])
    series += 0.05 * np.random.randn(*series.shape)
    train, val = (Windows(part, args.seq_len, args.pred_len) for part in np.split(series, [700]))
    train_loader = DataLoader(train, 32, shuffle=True, num_workers=args.num_workers, drop_last=True)
    val_loader = DataLoader(val, 64)

    amplitudes = torch.fft.rfft(torch.from_numpy(series[:680, 0])).abs()
    period = 1 / torch.fft.rfftfreq(680)[torch.topk(amplitudes, 1).indices]
    assert period.round().item() == 17

    model = Forecaster(args.seq_len, args.pred_len, 2, args.modes).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    scheduler = lr_scheduler.OneCycleLR(
        optimizer, max_lr=0.05, steps_per_epoch=len(train_loader), epochs=args.train_epochs
    )
    os.makedirs(args.checkpoints, exist_ok=True)
    path, best = os.path.join(args.checkpoints, "checkpoint.pth"), np.inf
    for _ in range(args.train_epochs):
        for x, y in train_loader:
            optimizer.zero_grad()
            error = model(x.float().to(device)) - y.float().to(device)
            loss = error.square().mean() + 0.01 * torch.fft.rfft(error, dim=1).abs().mean()
            loss.backward()
            optimizer.step()
            scheduler.step()
        if (val_loss := evaluate(model, val_loader, device)) < best:
            best = val_loss
            torch.save(model.state_dict(), path)

    model.load_state_dict(torch.load(path))
    mse = evaluate(model, val_loader, device)
    print(f"period {period}, mse {mse:.4f}")
    assert mse == best < 0.02  # the series' variance is 0.63


if __name__ == "__main__":
    main()
