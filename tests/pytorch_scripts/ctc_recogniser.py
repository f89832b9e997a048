"""Reads sequences of tones of unknown lengths from their spectrograms, trained with CTC."""

import argparse
import itertools
import math

import torch
import torch.backends.cudnn as cudnn
import torch.nn as nn
import torch.nn.functional as F
import torch.utils.data as data
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

BLANK, TONES, N_FFT = 0, 5, 32


class Tones(data.Dataset):
    def __init__(self, size, seed):
        generator = torch.Generator().manual_seed(seed)
        self.items = [self.utterance(generator) for _ in range(size)]

    @staticmethod
    def utterance(generator):
        count = int(torch.randint(2, 5, (1,), generator=generator))
        labels = torch.randint(1, TONES + 1, (count,), generator=generator)
        lengths = 16 * torch.randint(3, 6, (count,), generator=generator)
        pieces = [
            F.pad(torch.sin(2 * math.pi * 0.08 * label * torch.arange(length)), (24, 24))
            for label, length in zip(labels.tolist(), lengths.tolist())
        ]
        wave = torch.cat(pieces)
        wave += 0.1 * torch.randn(wave.size(), generator=generator)
        window = torch.hann_window(N_FFT)
        spectrogram = torch.stft(wave, N_FFT, hop_length=16, window=window, return_complex=True)
        return spectrogram.abs().log1p().T, labels

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


def collate(batch):
    features, labels = zip(*batch)
    lengths = torch.LongTensor([len(each) for each in features])
    label_lengths = torch.IntTensor([len(each) for each in labels])
    return pad_sequence(features, batch_first=True), lengths, torch.cat(labels), label_lengths


class Recogniser(nn.Module):
    def __init__(self, hidden=24):
        super().__init__()
        self.conv = nn.Sequential(
            nn.Conv1d(N_FFT // 2 + 1, hidden, 3, stride=2, padding=1, bias=False),
            nn.BatchNorm1d(hidden),
            nn.Hardtanh(0, 20, inplace=True),
        )
        self.rnn = nn.GRU(hidden, hidden, bidirectional=True)
        self.fc = nn.Linear(2 * hidden, TONES + 1)

    def forward(self, features, lengths):
        x = self.conv(features.transpose(1, 2)).permute(2, 0, 1)
        lengths = torch.div(lengths + 1, 2, rounding_mode="floor")
        self.rnn.flatten_parameters()
        packed, _ = self.rnn(pack_padded_sequence(x, lengths.cpu(), enforce_sorted=False))
        return F.log_softmax(self.fc(pad_packed_sequence(packed)[0]), dim=2), lengths


@torch.jit.script
def greedy_decode(log_probs: torch.Tensor, blank: int) -> torch.Tensor:
    tokens = torch.unique_consecutive(log_probs.argmax(-1))
    return tokens[tokens != blank]


def main(args):
    torch.manual_seed(args.seed)
    cudnn.benchmark = True
    use_cuda = torch.cuda.is_available()
    device = torch.device("cuda" if use_cuda else "cpu")
    options = {"batch_size": args.batch_size, "collate_fn": collate, "pin_memory": use_cuda}
    train_loader = data.DataLoader(Tones(128, 1), shuffle=True, **options)
    test_loader = data.DataLoader(Tones(32, 2), **options)

    model = nn.DataParallel(Recogniser()).to(device)
    criterion = nn.CTCLoss(blank=BLANK, zero_infinity=True).to(device)
    optimizer = torch.optim.RAdam(model.parameters(), lr=args.lr, betas=(0.9, 0.9))
    scaler = torch.amp.GradScaler("cuda", enabled=use_cuda)
    batches = itertools.chain.from_iterable(itertools.repeat(train_loader, args.epochs))
    for features, lengths, labels, label_lengths in batches:
        with torch.autocast(device.type, enabled=use_cuda):
            log_probs, lengths = model(features.to(device, non_blocking=True), lengths)
            loss = criterion(log_probs, labels.to(device), lengths, label_lengths)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    torch.save({"state_dict": model.module.state_dict(), "args": vars(args)}, "recogniser.pth")

    model, correct = Recogniser().eval(), 0
    model.load_state_dict(torch.load("recogniser.pth", map_location="cpu")["state_dict"])
    with torch.no_grad():
        for features, lengths, labels, label_lengths in test_loader:
            log_probs, lengths = model(features, lengths)
            for i, target in enumerate(labels.split(label_lengths.tolist())):
                correct += greedy_decode(log_probs[: lengths[i], i], BLANK).equal(target)
    print(f"loss {loss.item():.3f}, {correct} of {len(test_loader.dataset)} read exactly")
    assert correct >= 28


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--lr", type=float, default=0.02)
    parser.add_argument("--seed", type=int, default=7)
    main(parser.parse_args())
