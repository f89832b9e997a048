"""Fine-tune a sentence encoder on a CSV of texts and labels: a new head, and then everything."""

import argparse
import csv
import io
import json
import sys
from pathlib import Path

from tokenizers import Tokenizer
from tqdm import tqdm

import nove
import nove.nn.functional as F
from nove import nn, optim

LABEL_COLUMNS = "label", "category", "class", "intent"
STRAY_QUOTE = 'has a quote that takes in the rows after it; remove it, or write "a ""quoted"" text"'


def find_header(content, text_column, label_columns):
    """A reader at the row after the header, the header's width, and the two columns' places."""
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(content), delimiter=delimiter, skipinitialspace=True)
        for _, row in zip(range(20), reader, strict=False):  # a title may stand above the header
            names = [cell.strip().lower() for cell in row]
            texts = [place for place, name in enumerate(names) if name == text_column]
            labels = [place for place, name in enumerate(names) if name in label_columns]
            if len(texts) == len(labels) == 1:
                return reader, len(row), texts[0], labels[0]
    raise ValueError(
        f"no header has one column named {text_column} and one named {' or '.join(label_columns)}; "
        f"the file begins {content[:60]!r}. Name yours with --text-column and --label-column"
    )


def records(reader, lines):
    """Each row, with its first line's number and the lines that it was read from."""
    start = reader.line_num
    try:
        for row in reader:
            yield start + 1, row, lines[start : reader.line_num]
            start = reader.line_num
    except csv.Error as error:
        raise ValueError(f"line {start + 1} {STRAY_QUOTE} ({error})") from None


def swallows_rows(source, dialect, width, label_at, labels):
    """Whether a row of several lines is really several rows, joined by a stray quote."""
    try:
        list(csv.reader(source, dialect, strict=True))
    except csv.Error:  # the quote is closed in the middle of a cell, or never
        return True
    rows = list(csv.reader(source, delimiter=dialect.delimiter, quoting=csv.QUOTE_NONE))
    found = [row[label_at and label_at - width] for row in rows if len(row) >= width]
    if sum(label.rstrip(' "') in labels for label in found) > 1:
        return True
    # In prose, a space or the line's end comes after a comma.
    return all(len(row) == width and row[-1][:1].strip() for row in rows)


def parse(content, text_column, label_columns):
    lines = io.StringIO(content).readlines()
    reader, width, text_at, label_at = find_header(content, text_column, label_columns)
    rows, spellings, long_rows = [], {}, {}
    for line, row, source in records(reader, lines):
        cells = [cell.strip() for cell in row] + [""] * width
        text, label = " ".join(cells[text_at].split()), cells[label_at]
        if any(cells[width:]):
            raise ValueError(f"line {line} has more cells than the header; put its text in quotes")
        if any(cells) and not (text and label):
            raise ValueError(f"line {line} has no {'label' if text else 'text'}")
        if spellings.setdefault(label.lower(), label) != label:
            raise ValueError(f"line {line} spells {spellings[label.lower()]!r} as {label!r}")
        if text and (text.lower() != text_column or label.lower() not in label_columns):
            rows.append((text, label))
        if len(source) > 1:
            long_rows[line] = source
    if not rows:
        raise ValueError("there are no rows under the header")
    labels = {label for _, label in rows}
    for line, source in long_rows.items():
        if swallows_rows(source, reader.dialect, width, label_at, labels):
            raise ValueError(
                f"line {line} {STRAY_QUOTE}. If lines {line} to {line + len(source) - 1} are "
                "one text, put it on one line"
            )
    return rows


def read_csv(path, text_column="text", label_column=None):
    """The (text, label) rows of a file, or an exit with the reason why it cannot be read."""
    label_columns = (label_column.lower(),) if label_column else LABEL_COLUMNS
    try:
        return parse(Path(path).read_text("utf-8-sig"), text_column.lower(), label_columns)
    except UnicodeDecodeError:
        sys.exit(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".')
    except (OSError, ValueError, csv.Error) as error:
        sys.exit(f"{path}: {error}.")


class Classifier(nn.Module):
    def __init__(self, encoder, classes):
        super().__init__()
        self.encoder = encoder
        self.head = nn.Linear(encoder.config["hidden_size"], classes)

    def embed(self, ids, mask):
        """The direction of the tokens' mean, which is what a sentence encoder was trained on."""
        total = (self.encoder(ids, attention_mask=mask) * mask[..., None]).sum(1)
        return 8 * F.normalize(total, dim=1)  # long enough for a head to be confident

    def forward(self, ids, mask):
        return self.head(self.embed(ids, mask))


def batches(samples, size):
    """Shuffled (ids, mask, labels), with texts of like length together to save padding."""
    shuffled = [samples[i] for i in nove.randperm(len(samples)).tolist()]
    shuffled.sort(key=lambda sample: len(sample[0]))
    made = []
    for start in range(0, len(shuffled), size):
        texts, labels = zip(*shuffled[start : start + size], strict=True)
        ids = nove.tensor([text + [-1] * (len(texts[-1]) - len(text)) for text in texts])
        made.append((ids.clamp(min=0), ids >= 0, nove.tensor(labels)))
    return [made[i] for i in nove.randperm(len(made)).tolist()]


def train(model, steps, lr, description):
    """Take a step on each (*inputs, labels), at a rate that falls from `lr` to 0."""
    optimizer = optim.AdamW(model.train().parameters(), lr=lr)
    schedule = optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, len(steps))
    for *inputs, labels in tqdm(steps, desc=description, unit="step", leave=False):
        optimizer.zero_grad()
        F.cross_entropy(model(*inputs), labels).backward()
        optimizer.step()
        schedule.step()


def train_head(model, samples):
    model.eval()
    with nove.no_grad():  # the encoder stands still, so each text goes through it once
        steps = tqdm(batches(samples, 128), desc="Embedding", unit="batch", leave=False)
        pairs = [(model.embed(ids, mask), labels) for ids, mask, labels in steps]
    features, labels = (nove.cat(parts) for parts in zip(*pairs, strict=True))
    draws = (nove.randint(len(labels), (128,)) for _ in range(1500))
    train(model.head, [(features[rows], labels[rows]) for rows in draws], 1e-2, "Head")


@nove.no_grad()
def accuracy(model, samples):
    model.eval()
    hits = [model(ids, mask).argmax(1) == labels for ids, mask, labels in batches(samples, 128)]
    return nove.cat(hits).float().mean().item()


def read_splits(options):
    rows = read_csv(options.train, options.text_column, options.label_column)
    classes = sorted({label for _, label in rows})
    if len(classes) < 2:
        sys.exit(f"{options.train} has only the label {classes[0]!r}, and needs two or more.")
    if options.test is None:
        rows = [rows[i] for i in nove.randperm(len(rows)).tolist()]
        held_out = max(len(rows) // 10, 1)
        return rows[held_out:], rows[:held_out], classes
    test = read_csv(options.test, options.text_column, options.label_column)
    if unknown := sorted({label for _, label in test}.difference(classes)):
        sys.exit(f"{options.test} has labels that {options.train} lacks: {unknown[:5]}.")
    return rows, test, classes


def open_tokenizer(name, longest):
    local = Path(name, "tokenizer.json")
    if local.parent.is_dir() and not local.exists():
        sys.exit(f"{name} has no tokenizer.json.")
    tokenizer = (
        Tokenizer.from_file(str(local)) if local.exists() else Tokenizer.from_pretrained(name)
    )
    tokenizer.no_padding()
    tokenizer.enable_truncation(longest)
    return tokenizer


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", help="a UTF-8 CSV file with a header")
    parser.add_argument("test", nargs="?", help="a CSV to test on; else a tenth is held out")
    parser.add_argument("--text-column", default="text", help="by default text")
    parser.add_argument("--label-column", help=f"by default {' or '.join(LABEL_COLUMNS)}")
    parser.add_argument(
        "--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a Hub name or a folder"
    )
    parser.add_argument("--max-tokens", type=int, default=128, help="longer texts are cut")
    parser.add_argument("--epochs", type=int, default=1, help="epochs for the whole model")
    parser.add_argument("--out", type=Path, help="a folder for the trained model")
    options = parser.parse_args(arguments)

    nove.manual_seed(0)
    *splits, classes = read_splits(options)
    print(f"{len(splits[0])} texts to train on, {len(splits[1])} to test, {len(classes)} classes")
    encoder = nove.models.load(options.model, num_classes=0)
    print(encoder.report)
    tokenizer = open_tokenizer(options.model, min(options.max_tokens, encoder.context_length))
    numbers = {label: number for number, label in enumerate(classes)}
    samples, test = (
        [(tokenizer.encode(text).ids, numbers[label]) for text, label in rows] for rows in splits
    )

    model = Classifier(encoder, len(classes))
    train_head(model, samples)
    print(f"New head: test accuracy {accuracy(model, test):.2%}", flush=True)
    steps = [batch for _ in range(options.epochs) for batch in batches(samples, 32)]
    train(model, steps, 3e-5, "Everything")
    print(f"Encoder too: test accuracy {accuracy(model, test):.2%}")

    if options.out:
        nove.models.save(encoder, options.out)
        model.head.store.save(options.out)
        tokenizer.save(str(options.out / "tokenizer.json"))
        (options.out / "classes.json").write_text(json.dumps(classes))


if __name__ == "__main__":
    try:
        main()
    except (OSError, nove.StoreError) as error:
        sys.exit(str(error))
