"""Train LoRA on a small language model from a text file, save the adapter, and generate from it."""

import argparse
import json
from pathlib import Path

import nove
from nove import nn, optim
from nove.data import DataLoader

ATTENTION = "q_proj", "v_proj", "qkv_proj", "c_attn", "att.receptance", "att.value"


def step(model, windows):
    return model(windows, labels=windows), len(windows)  # with labels, a decoder gives its loss


def train(options, parser):
    """Save an adapter, and give the start of a text that it has not seen."""
    nove.manual_seed(0)
    try:
        text = options.text.read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"cannot read {options.text} as a UTF-8 text file: {error}")
    model = nove.models.load(options.model, device="cuda" if nove.cuda.is_available() else "cpu")
    if not 2 <= options.length <= (model.context_length or options.length):
        parser.error("--length must be at least 2, and within the model's context")
    tokens = nove.tensor(model.tokenizer.encode(text))
    count = len(tokens) // options.length
    if count < 10:
        parser.error(f"the text has {len(tokens)} tokens, and {10 * options.length} are needed")
    windows = tokens[: count * options.length].view(count, options.length)
    windows, held_out = windows[: -(count // 10)], windows[-(count // 10) :]
    held_out = held_out[nove.randperm(len(held_out))[:16]]

    layers = [name for name, _ in model.named_modules() if name.endswith(ATTENTION)]
    nn.lora.attach(model, layers, rank=8, alpha=16)
    trained = [param for param in model.parameters() if param.requires_grad]
    print(f"Training {sum(param.numel() for param in trained):,} parameters")
    trainer = nove.Trainer(model, optim.AdamW(trained, lr=3e-3), step=step)
    before = trainer.evaluate(held_out.split(4))["loss"]
    loader = DataLoader(windows, 4, shuffle=True)
    trainer.fit(loader, steps=options.steps, validate_every=options.steps)
    after = trainer.evaluate(held_out.split(4))["loss"]
    print(f"Held-out loss: {before:.3f} before, {after:.3f} after")
    print(f"Saved {nn.lora.save(model, options.folder)}.", end=" ")
    return model.tokenizer.decode(held_out[0, :12])


def predict(folder, prompt):
    config = json.loads((folder / "adapter_config.json").read_text())
    pipe = nove.text.Pipeline(config["base_model_name_or_path"], lora=folder)
    print("The published model with this adapter writes:\n")
    print(prompt + pipe.generate(prompt, max_tokens=80, top_k=40, seed=0).text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, nargs="?", help="a UTF-8 text file")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a Hub name or a folder")
    parser.add_argument("--folder", type=Path, default="runs/lora", help="for the adapter")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--length", type=int, default=96, help="the tokens in a window")
    parser.add_argument("--predict", metavar="PROMPT", help="go on from this with the adapter")
    options = parser.parse_args()
    if options.text is None and not options.predict:
        parser.error("give a text file to train on, or --predict")
    if options.text is None and not (options.folder / "adapter_config.json").exists():
        parser.error(f"{options.folder} has no adapter; train one first")
    unseen = options.text and train(options, parser)
    predict(options.folder, options.predict or unseen)


if __name__ == "__main__":
    main()
