"""A small residual network on CIFAR-10's files, with modern augmentation and TensorBoard."""

import argparse
import os

import torch
import torch.backends.cudnn as cudnn
import torchvision
from torch import nn
from torch.optim.lr_scheduler import CosineAnnealingLR, LinearLR, SequentialLR
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader
from torch.utils.data.dataloader import default_collate
from torch.utils.tensorboard import SummaryWriter
from torchvision.transforms import v2

MEAN, STD = (0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)


def get_args():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-path", default="./data")
    parser.add_argument("--output-dir", default="./output")
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("-b", "--batch-size", type=int, default=20)
    parser.add_argument("-j", "--workers", type=int, default=1)
    parser.add_argument("--width", type=int, default=16)
    parser.add_argument("--lr", type=float, default=0.2)
    parser.add_argument("--amp", action="store_true")
    parser.add_argument("--seed", type=int, default=42)
    return parser.parse_args()


def conv_bn(inputs, outputs, stride=1):
    conv = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.SiLU(inplace=True))


class Net(nn.Module):
    def __init__(self, width, num_classes):
        super().__init__()
        self.stem = nn.Sequential(
            conv_bn(3, width, 2), nn.MaxPool2d(2), conv_bn(width, 2 * width, 2)
        )
        self.block = conv_bn(2 * width, 2 * width)
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Linear(2 * width, num_classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, x):
        x = self.stem(x)
        return self.fc(torch.flatten(self.pool(x + self.block(x)), 1))


class MixedBatches:
    def __init__(self, num_classes):
        self.mix = v2.RandomChoice(
            [v2.MixUp(alpha=0.2, num_classes=num_classes), v2.CutMix(num_classes=num_classes)]
        )

    def __call__(self, batch):
        return self.mix(*default_collate(batch))


@torch.inference_mode()
def accuracy(model, loader, device):
    model.eval()
    correct = 0
    for images, targets in loader:
        _, predicted = model(images.to(device)).topk(1, 1, True, True)
        correct += predicted.t().eq(targets.to(device)[None]).sum(dtype=torch.float32).item()
    return correct / len(loader.dataset)


def main(args):
    torch.manual_seed(args.seed)
    cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")

    to_float = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
    augment = [
        v2.RandomCrop(32, padding=4, padding_mode="reflect"),
        v2.RandomHorizontalFlip(),
        v2.RandAugment(num_ops=1, magnitude=5),
        *to_float,
        v2.RandomErasing(p=0.25),
    ]
    train_set = torchvision.datasets.CIFAR10(args.data_path, True, v2.Compose(augment))
    test_set = torchvision.datasets.CIFAR10(args.data_path, False, v2.Compose(to_float))
    num_classes = len(train_set.classes)
    train_loader = DataLoader(
        train_set,
        batch_size=args.batch_size,
        shuffle=True,
        num_workers=args.workers,
        persistent_workers=args.workers > 0,
        collate_fn=MixedBatches(num_classes),
    )
    test_loader = DataLoader(test_set, batch_size=100)

    model = Net(args.width, num_classes).to(device, memory_format=torch.channels_last)
    ema = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.7), use_buffers=True)
    criterion = nn.CrossEntropyLoss(label_smoothing=0.1)
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": 5e-4},
        {"params": [p for p in model.parameters() if p.ndim <= 1]},
    ]
    optimizer = torch.optim.SGD(groups, lr=args.lr, momentum=0.9, nesterov=True)
    phases = [
        LinearLR(optimizer, 0.3, total_iters=1),
        CosineAnnealingLR(optimizer, args.epochs - 1),
    ]
    scheduler = SequentialLR(optimizer, phases, milestones=[1])
    scaler = torch.amp.GradScaler(device.type, enabled=args.amp)
    writer = SummaryWriter(log_dir=os.path.join(args.output_dir, "tensorboard"))

    for epoch in range(args.epochs):
        model.train()
        for images, targets in train_loader:
            images = images.to(device, memory_format=torch.channels_last, non_blocking=True)
            with torch.autocast(device.type, enabled=args.amp):
                loss = criterion(model(images), targets.to(device))
            optimizer.zero_grad(set_to_none=True)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            ema.update_parameters(model)
        scheduler.step()
        top1 = accuracy(ema, test_loader, device)
        writer.add_scalar("train/loss", loss, epoch)
        writer.add_scalars("test", {"top1": top1, "error": 1 - top1}, epoch)
        writer.add_histogram("fc.weight", model.fc.weight, epoch)
        parts = {"model": model, "ema": ema, "optimizer": optimizer, "scheduler": scheduler}
        checkpoint = {name: part.state_dict() for name, part in parts.items()}
        torch.save({**checkpoint, "epoch": epoch}, os.path.join(args.output_dir, "last.pth"))

    grid = torchvision.utils.make_grid(images[:8], nrow=4, normalize=True)
    writer.add_image("augmented", grid)
    torchvision.utils.save_image(grid, os.path.join(args.output_dir, "augmented.png"))
    writer.add_hparams({"lr": args.lr, "amp": args.amp}, {"hparam/top1": top1})
    writer.close()
    print(f"accuracy {top1:.1%}")
    assert top1 > 0.6  # guessing gives 0.1


if __name__ == "__main__":
    main(get_args())
