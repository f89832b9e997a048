"""Fine-tune a text encoder on a CSV of texts and labels: a new head, and then everything."""

import argparse
import csv
import io
import sys
from pathlib import Path

from tqdm import tqdm

import nove
from nove import nn, optim
from nove.data import DataLoader, TensorDataset
from nove.train import Accuracy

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


def batches(tokenizer, samples, size):
    """Padded batches, with texts of like length together to save padding."""
    shuffled = [samples[i] for i in nove.randperm(len(samples)).tolist()]
    shuffled.sort(key=lambda sample: len(sample["input_ids"]))
    return [tokenizer.pad(shuffled[at : at + size]) for at in range(0, len(shuffled), size)]


class Head(nn.Module):
    """What comes after the encoder. BERT's pooler counts, since the head alone would learn less."""

    def __init__(self, model):
        super().__init__()
        self.model, self.is_bert = model, hasattr(model, "bert")

    def forward(self, features):
        return self.model.forward_head(
            self.model.bert.pooler(features) if self.is_bert else features
        )

    @nove.no_grad()
    def inputs(self, samples):
        """While only the head is trained, each text needs to go through the encoder just once."""
        features, labels = [], []
        for batch in tqdm(batches(self.model.tokenizer, samples, 64), desc="Reading", leave=False):
            labels.append(batch.pop("labels"))
            if self.is_bert:
                features.append(self.model.bert(**batch)[:, 0].clone())
            else:
                features.append(self.model.forward_features(**batch))
        return TensorDataset(nove.cat(features), nove.cat(labels))


def train(model, loader, test, steps, lr):
    """Train at a rate that falls from `lr` to 0, and give the accuracy on the test batches."""
    optimizer = optim.AdamW(model.train().parameters(), lr=lr)
    trainer = nove.Trainer(
        model,
        optimizer,
        nn.CrossEntropyLoss(),
        metrics=[Accuracy()],
        scheduler=optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, steps),
    )
    trainer.fit(loader, steps=steps, validate_every=steps)
    return trainer.evaluate(test)["accuracy"]


def finetune(options):
    nove.manual_seed(0)
    *splits, classes = read_splits(options)
    print(f"{len(splits[0])} texts to train on, {len(splits[1])} to test, {len(classes)} classes")
    model = nove.models.load(options.model, labels=classes, head="text-classification")
    print(model.report)
    tokenizer, numbers = model.tokenizer, {label: n for n, label in enumerate(classes)}
    tokenizer.model_max_length = min(options.max_tokens, tokenizer.model_max_length)
    samples, test = (
        [{**tokenizer(text, truncation=True), "labels": numbers[label]} for text, label in rows]
        for rows in splits
    )

    head = Head(model)
    loader = DataLoader(head.inputs(samples), 128, shuffle=True)
    steps = min(300 + 30 * len(loader), 3000)
    accuracy = train(head, loader, DataLoader(head.inputs(test), 512), steps, lr=3e-3)
    print(f"New head: test accuracy {accuracy:.2%}", flush=True)

    if options.epochs:
        loader = DataLoader(batches(tokenizer, samples, 32), None, shuffle=True)
        steps = options.epochs * len(loader)
        accuracy = train(model, loader, batches(tokenizer, test, 128), steps, lr=3e-5)
        print(f"Encoder too: test accuracy {accuracy:.2%}")
    if options.out:
        nove.models.save(model, options.out)


@nove.no_grad()
def predict(folder, texts):
    model = nove.models.load(folder)
    logits = model(**model.tokenizer(texts, padding=True, truncation=True, return_tensors="pt"))
    for text, chances in zip(texts, logits.softmax(1), strict=True):
        print(f"{text}: {model.labels[chances.argmax()]} ({chances.max().item():.0%})")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", nargs="?", help="a UTF-8 CSV file with a header")
    parser.add_argument("test", nargs="?", help="a CSV to test on; else a tenth is held out")
    parser.add_argument("--text-column", default="text", help="by default text")
    parser.add_argument("--label-column", help=f"by default {' or '.join(LABEL_COLUMNS)}")
    parser.add_argument(
        "--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a Hub name or a folder"
    )
    parser.add_argument("--max-tokens", type=int, default=128, help="longer texts are cut")
    parser.add_argument("--epochs", type=int, default=1, help="epochs for the whole model, or 0")
    parser.add_argument("--out", type=Path, help="a folder for the trained model")
    parser.add_argument("--predict", nargs="+", metavar="TEXT", help="ask the model in --out")
    options = parser.parse_args(arguments)
    if not (options.out if options.predict else options.train):
        parser.error("give a file to train on, or --out and --predict")
    if options.train:
        finetune(options)
    if options.predict:
        predict(options.out, options.predict)


if __name__ == "__main__":
    try:
        main()
    except (OSError, nove.errors.NoveError) as error:
        sys.exit(str(error))
