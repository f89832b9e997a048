"""Choosing a subcommand, and turning its failures into one line and an exit code.

A subcommand's module has `add_commands(add)`, and calls `add(name, run)` for a parser to fill in.
`run(options)` returns the exit code, and its docstring is the help.
"""

from __future__ import annotations

import argparse
import io
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from nove import __version__
from nove.cli import (
    average,
    check_images,
    convert,
    diff,
    doctor,
    generate,
    inspect,
    launch,
    plot,
    runs,
    targets,
    verify,
)
from nove.cli.output import ERROR, Run, complain
from nove.errors import NoveError
from nove.store.remote.credentials import redact

_MODULES = (
    launch, runs, plot, inspect, verify, diff, convert, average, check_images, generate, doctor,
)  # fmt: skip


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # argparse repeats what it cannot place, which may be a URL or the storage options.
        message = re.sub(r"\{.*\}", "{...}", redact(message), flags=re.S)
        complain(f"{message}. See `{self.prog} --help`.")
        raise SystemExit(ERROR)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="nove",
        description="Work with nove's files, runs and models.",
        epilog="Exit codes: 0 success, 1 a check found damage or a difference, 2 an error.",
    )
    parser.add_argument("--version", action="version", version=f"nove {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, run: Run) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
        command.set_defaults(run=run)
        return command

    for module in _MODULES:
        module.add_commands(add)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and give its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may be outside the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    options = _parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain(f"warning: {message}")
            targets.locate_all(options)
            code = options.run(options)
        sys.stdout.flush()
        return code
    except BrokenPipeError:  # as after `| head`; the exit's own flush must not fail again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        complain(f"{error.strerror}: {error.filename}" if error.filename else str(error))
    except (NoveError, ModuleNotFoundError) as error:
        complain(str(error))
    return ERROR
