"""`nove generate` and `nove chat`."""

from __future__ import annotations

import argparse
import re
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import nove
from nove.backend.signals import deferring_signals
from nove.cli.output import OK, Add, add_json_flag, complain, print_json
from nove.errors import ArgumentError

if TYPE_CHECKING:
    from nove.text import Completion, Pipeline, Stream

_SETTINGS = {
    "max_tokens": (int, "the most tokens to generate (default: 256)"),
    "temperature": (float, "0 takes the likeliest token (default: 0.7)"),
    "top_k": (int, "draw from this many of the likeliest tokens"),
    "top_p": (float, "draw from the likeliest tokens that make up this share"),
    "repetition_penalty": (float, "above 1, discourage tokens that have occurred"),
    "presence_penalty": (float, "subtract this from the logits of tokens already generated"),
    "frequency_penalty": (float, "likewise, for each time they were"),
    "seed": (int, "repeat an earlier run"),
    "keep_last": (int, "keep only this many last tokens of the prompt"),
}
_CONTROLS = re.compile(r"\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def add_commands(add: Add) -> None:
    """Add `generate` and `chat`."""
    parser = _add_common(add("generate", run_generate))
    parser.add_argument("prompt", help="the text to continue, or - for standard input")
    add_json_flag(parser)
    parser = _add_common(add("chat", run_chat))
    parser.add_argument("--system", help="the system message")
    parser.add_argument("--chat-template", type=Path, metavar="FILE", help="a Jinja template")


def _add_common(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    add = parser.add_argument
    add("model", help="a Hub name, a folder or a file")
    add("--tokenizer", help="its file, folder or Hub name, if the model has none")
    add("--lora", action="append", metavar="FOLDER[:SCALE]", help="an adapter; may be repeated")
    add("--device", help="such as cpu or cuda:0 (default: the best)")
    add("--dtype", choices=["float32", "bfloat16", "float16"], help="of the weights")
    add("--quant", choices=["int8", "nf4", "sf4"], help="quantise the linear layers")
    add("--quant-layers", type=int, metavar="N", help="only those of the first N blocks")
    add("--stop", action="append", help="end at this text; may be repeated")
    add("--grammar", type=Path, metavar="FILE", help="follow a GBNF or Lark grammar")
    add("--json-schema", type=Path, metavar="FILE", help="write JSON that fits a schema")
    for name, (kind, text) in _SETTINGS.items():
        add("--" + name.replace("_", "-"), type=kind, help=text)
    parser.set_defaults(max_tokens=256, chat_template=None)
    return parser


def _text(data: bytes, label: object) -> str:
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise ArgumentError(f"{label} is not UTF-8 text: {error}.") from None


def _adapter(text: str) -> tuple[str, float] | str:
    scaled = re.fullmatch(r"(.+):([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)", text)
    return (scaled[1], float(scaled[2])) if scaled and not Path(text).exists() else text


def _pipeline(options: argparse.Namespace) -> Pipeline:
    given = {name: value for name, value in vars(options).items() if value is not None}
    keywords: dict[str, Any] = {n: given[n] for n in [*_SETTINGS, "stop"] if n in given}
    for name in given.keys() & {"grammar", "json_schema", "chat_template"}:
        keywords[name] = _text(given[name].read_bytes(), given[name])
    return nove.text.Pipeline(
        options.model,
        options.tokenizer,
        device=options.device,
        dtype=options.dtype and getattr(nove, options.dtype),
        quant=options.quant,
        quant_layers=options.quant_layers,
        lora=[_adapter(text) for text in options.lora or []],
        **keywords,
    )


def _show(stream: Stream, shown: list[str]) -> Completion:
    """Print as it comes, and add to `shown`. Control characters must not steer a terminal."""
    while True:
        with deferring_signals():  # Ctrl-C takes effect between two pieces
            if (piece := next(stream, None)) is None:
                break
            safe = _CONTROLS.sub("\ufffd", piece) if sys.stdout.isatty() else piece
            print(safe, end="", flush=True)
            shown.append(piece)
    print(flush=True)
    return stream.result()


def run_generate(options: argparse.Namespace) -> int:
    """Continue a prompt with a language model."""
    piped = options.prompt == "-"
    prompt = _text(sys.stdin.buffer.read(), "Standard input") if piped else options.prompt
    stream = _pipeline(options).stream(prompt)
    if options.json:
        out = stream.result()
        print_json({**out._asdict(), "usage": out.usage._asdict()})
        return OK
    out = _show(stream, [])
    seed = "" if out.seed is None else f", seed {out.seed}"
    speed = f"{out.usage.completion_tokens} tokens in {out.usage.seconds:.1f} s"
    print(f"[{speed}, ended by {out.finish_reason}{seed}]", file=sys.stderr)
    return OK


def run_chat(options: argparse.Namespace) -> int:
    """Talk to a language model, a line at a time, until Ctrl-D. Ctrl-C stops an answer."""
    pipe = _pipeline(options)
    messages = [] if options.system is None else [{"role": "system", "content": options.system}]
    pipe.chat_prompt([*messages, {"role": "user", "content": "Hello"}])  # fail before any typing
    session = pipe.session()
    if sys.stdin.isatty():
        with suppress(ImportError):  # Windows has none, and its console edits lines itself
            # `input` then uses it. Without this setting, each pasted line would be a message.
            import_module("readline").parse_and_bind("set enable-bracketed-paste on")
    while (line := _ask()) is not None:
        if not line.strip():
            continue
        turn = [*messages, {"role": "user", "content": line}]
        shown: list[str] = []
        try:
            answer = _show(pipe.stream(turn, session=session), shown)
        except KeyboardInterrupt:
            if not sys.stdin.isatty():
                raise
            print("\n[stopped]", file=sys.stderr)
            session = pipe.session()  # a second Ctrl-C may have broken into the old one's update
            if shown:
                messages = [*turn, {"role": "assistant", "content": "".join(shown)}]
        except ArgumentError as error:
            if not sys.stdin.isatty():
                raise
            complain(str(error))  # the conversation so far is kept
        else:
            messages = [*turn, {"role": "assistant", "content": answer.text}]
            if answer.finish_reason == "length":
                print("[cut short by --max-tokens or the context]", file=sys.stderr)
    return OK


def _ask() -> str | None:
    try:
        return input("> " if sys.stdin.isatty() else "").removeprefix("\ufeff").removesuffix("\r")
    except KeyboardInterrupt:
        if not sys.stdin.isatty():
            raise
        print("\n[Ctrl-D ends the chat]", file=sys.stderr)
        return ""
    except EOFError:
        if sys.stdin.isatty():
            print(file=sys.stderr)
        return None
    except UnicodeDecodeError as error:
        raise ArgumentError(f"Standard input cannot be read as text: {error}.") from None
