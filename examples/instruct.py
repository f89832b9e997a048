"""Instruction-tune a chat model with LoRA, and save it for PEFT, transformers and llama.cpp.

Each line of the file is one conversation, with an optional list of "tools":

    {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]}
"""

import argparse
import json
from pathlib import Path

import nove
from nove import models, nn, optim
from nove.data import DataLoader, random_split


def read_conversations(path, tokenizer, length):
    """Each conversation's tokens, with labels on the answers."""
    rows = []
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
            if not isinstance(record, dict) or "messages" not in record:
                raise ValueError('Expected an object with "messages".')
            rows.append(tokenizer.encode_conversation(record["messages"], record.get("tools")))
        except ValueError as error:
            raise SystemExit(f"Line {number} of {path}: {error}") from None
    fitting = [row for row in rows if len(row["input_ids"]) <= length]
    if len(fitting) < len(rows):
        print(f"Leaving out {len(rows) - len(fitting)} conversations of over {length} tokens")
    if len(fitting) < 10:
        raise SystemExit(f"{path} has {len(fitting)} conversations that fit, and 10 are needed.")
    return fitting


def train(options):
    nove.manual_seed(0)
    model = models.load(options.model, device="cuda" if nove.cuda.is_available() else "cpu")
    tokenizer = model.tokenizer
    rows = read_conversations(options.conversations, tokenizer, options.length)
    held_out = min(len(rows) // 10, 64)
    train, val = random_split(rows, [len(rows) - held_out, held_out])
    train, val = tokenizer.pack(train, options.length), tokenizer.pack(val, options.length)
    train = DataLoader(train, options.batch, shuffle=True, collate_fn=tokenizer.pad)
    val = DataLoader(val, options.batch, collate_fn=tokenizer.pad)

    nn.lora.attach(model, "all-linear", rank=8, alpha=16)
    optimizer = optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=options.lr)
    trainer = nove.Trainer(
        model,
        optimizer,
        step=lambda model, batch: {"loss": model(**batch)},  # with labels, a decoder gives its loss
        scheduler=optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps),
        clip_norm=1.0,
        folder=options.folder / "run",
        trainable_only=True,
        config=vars(options),
    )
    trainer.fit(train, val, steps=options.steps, validate_every=max(options.steps // 4, 1))
    trainer.restore("best")

    print("For PEFT:", nn.lora.save(model, options.folder / "adapter"))
    nn.lora.merge(model)
    print("For transformers:", models.save(model, options.folder / "merged"))
    if options.gguf != "none":
        print(
            "For llama.cpp:", models.save(model, options.folder / "model.gguf", quant=options.gguf)
        )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("conversations", type=Path, nargs="?", help="a JSON Lines file to train on")
    parser.add_argument("--predict", metavar="QUESTION", help="ask the model that was saved")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--folder", type=Path, default="runs/instruct")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--length", type=int, default=512, help="the tokens in a packed row")
    parser.add_argument("--batch", type=int, default=1, help="the packed rows in a step")
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--gguf", default="f16", help="the GGUF's type, such as q8_0, or none")
    options = parser.parse_args()
    if options.conversations is None and options.predict is None:
        parser.error("give a file of conversations, or --predict")
    if options.conversations is not None:
        if not options.conversations.is_file():
            parser.error(f"there is no file {options.conversations}")
        train(options)
    if options.predict is not None:
        pipeline = nove.text.Pipeline(options.folder / "merged")
        question = [{"role": "user", "content": options.predict}]
        print(pipeline.chat(question, temperature=0, max_tokens=200).text)


if __name__ == "__main__":
    main()
