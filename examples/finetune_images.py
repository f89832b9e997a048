"""Fine-tune an image model on a folder of photos: a new head, and then the last stage too."""

import argparse
import re
import sys
from pathlib import Path

from PIL import Image
from tqdm import tqdm

import nove
from nove import nn, optim
from nove.data import DataLoader, ImageFolder, TensorDataset, default_collate, random_split
from nove.train import Accuracy
from nove.vision import transforms

STAGE = r"layer\d|(blocks|stages|.*encoder\.(layer|stages))\.\d+"  # as the families name theirs


def read_splits(folder):
    """The training images, the held-out ones, and the classes."""
    split = (folder / "train").is_dir()
    images = ImageFolder(folder / "train" if split else folder)
    if len(images.classes) < 2:
        sys.exit(f"{images.root} needs a folder for each of two or more classes.")
    others = [folder / name for name in ("val", "valid", "validation", "test")]
    held_out = next(filter(Path.is_dir, others), None) if split else None
    if held_out is None:
        count = max(len(images) // 5, 1)
        return *random_split(images, [len(images) - count, count]), images.classes
    test = ImageFolder(held_out)
    if unknown := sorted(set(test.classes).difference(images.classes)):
        sys.exit(f"{held_out} has classes that {images.root} lacks: {unknown}.")
    test.target_transform = lambda label: images.class_to_idx[test.classes[label]]
    return images, test, images.classes


def batches(images, transform, shuffle=False):
    def collate(pairs):
        return default_collate([(transform(photo), label) for photo, label in pairs])

    return DataLoader(images, 16, shuffle, collate_fn=collate)


def augmentation(preprocess):
    crop = transforms.RandomResizedCrop(preprocess.size, scale=(0.5, 1))
    scale = transforms.ToTensor(), transforms.Normalize(preprocess.mean, preprocess.std)
    return transforms.Compose([crop, transforms.RandomHorizontalFlip(), *scale])


@nove.no_grad()
def features(model, images):
    """While only the head is trained, each photo needs to go through the model just once."""
    loader = tqdm(batches(images, model.preprocess), desc="Reading", unit="batch", leave=False)
    pairs = [(model.forward_features(x), labels) for x, labels in loader]
    return TensorDataset(*(nove.cat(parts) for parts in zip(*pairs, strict=True)))


def train(model, loader, held_out, steps, lr):
    """Train what is not frozen, and give the accuracy on the held-out batches."""
    optimizer = optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=lr)
    trainer = nove.Trainer(
        model,
        optimizer,
        nn.CrossEntropyLoss(label_smoothing=0.1),
        metrics=[Accuracy()],
        scheduler=optim.lr_scheduler.CosineAnnealingLR(optimizer, steps),
    )
    trainer.fit(loader, steps=steps, validate_every=steps)
    return trainer.evaluate(held_out)["accuracy"]


def finetune(options):
    nove.manual_seed(0)
    images, held_out, classes = read_splits(options.folder)
    print(f"{len(images)} images to train on, {len(held_out)} held out, {len(classes)} classes")
    model = nove.models.load(options.model, labels=classes)
    print(model.report)

    head = [layer for layer in model.modules() if isinstance(layer, nn.Linear)][-1]
    loader = DataLoader(features(model, images), 32, shuffle=True)
    steps = max(20 * len(loader), 400)
    accuracy = train(head, loader, DataLoader(features(model, held_out), 256), steps, lr=3e-3)
    print(f"New head: held-out accuracy {accuracy:.2%}", flush=True)

    if options.epochs:
        stages = [name for name, _ in model.named_modules() if re.fullmatch(STAGE, name)]
        model.requires_grad_(False).train()
        for part in model.get_submodule(stages[-1]), head:
            part.requires_grad_(True)
        for part in model.children():  # a few hundred photos would give the norms worse statistics
            part.eval()
        loader = batches(images, augmentation(model.preprocess), shuffle=True)
        steps = options.epochs * len(loader)
        accuracy = train(model, loader, batches(held_out, model.preprocess), steps, lr=1e-4)
        print(f"Last stage too: held-out accuracy {accuracy:.2%}")
    if options.out:
        nove.models.save(model, options.out)


@nove.no_grad()
def predict(folder, paths):
    model = nove.models.load(folder)
    for path in paths:
        with Image.open(path) as photo:
            chances = model(model.preprocess(photo)[None])[0].softmax(0)
        print(f"{path}: {model.labels[chances.argmax()]} ({chances.max().item():.0%})")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder",
        type=Path,
        nargs="?",
        help="has train/CLASS/ and val/CLASS/, or just CLASS/, of which a fifth is held out",
    )
    parser.add_argument("--model", default="timm/resnet18.a1_in1k", help="a Hub name or a folder")
    parser.add_argument("--epochs", type=int, default=3, help="epochs for the last stage, or 0")
    parser.add_argument("--out", type=Path, help="a folder for the trained model")
    parser.add_argument("--predict", nargs="+", metavar="PHOTO", help="ask the model in --out")
    options = parser.parse_args(arguments)
    if not (options.out if options.predict else options.folder):
        parser.error("give a folder to train on, or --out and --predict")
    if options.folder:
        finetune(options)
    if options.predict:
        predict(options.out, options.predict)


if __name__ == "__main__":
    try:
        main()
    except (OSError, nove.errors.NoveError) as error:
        sys.exit(str(error))
