"""The `foreword` command: parses arguments, runs a subcommand, and reports errors in one line."""

import argparse
import atexit
import errno
import gc
import io
import logging
import os
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from logging.handlers import MemoryHandler
from typing import Any, NoReturn

from foreword import __version__
from foreword.engine.text.reader import printable
from foreword.protocol.errors import OUT_OF_MEMORY, ForewordError

_FILE_FLAGS = ("--arpa", "--config", "--tagger", "--vocab")
_ONCE = (*_FILE_FLAGS, "--pretrained", "--add-experts", "--drop-experts")
"""Flags that are refused if repeated, since a user would expect both values to be used."""


class _Store(argparse.Action):
    """Stores a flag's value and notes it in `given`. Repeats with another value warn or fail."""

    def __call__(
        self, parser: Any, args: argparse.Namespace, value: Any, flag: str | None = None
    ) -> None:
        given = vars(args).setdefault("given", {})
        if flag and given.get(flag, value) != value:
            if flag in _ONCE:
                parser.error(f"{flag} can be given only once")
            vars(args).setdefault("repeated", []).append(flag)
        given[flag] = value
        setattr(args, self.dest, value)


class _Parser(argparse.ArgumentParser):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.register("action", None, _Store)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"foreword: {printable(message)} (see '{self.prog} --help')\n")


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # Standard error may be on the disk that is full.
            print(f"foreword: {printable(record.getMessage())}", file=sys.stderr, flush=True)


def _parser() -> argparse.ArgumentParser:
    # Imported here, where a Ctrl-C during the slow import is caught.
    from foreword.engine.commands import (
        build,
        client,
        corpora,
        draft,
        editors,
        kenlm,
        replay,
        serve,
        suggest,
        train,
        watch,
    )

    # No abbreviations: one that works today would break when a flag is added.
    parser = _Parser(
        "foreword", description="A language model that learns while it reads.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"foreword {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def new(
        name: str, run: Callable[[argparse.Namespace], int | None], summary: str
    ) -> argparse.ArgumentParser:
        description = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(
            name, help=summary, description=description, allow_abbrev=False
        )
        command.set_defaults(run=run)
        return command

    jobs = watch, build, suggest, editors, draft
    for module in replay, corpora, kenlm, train, serve, client, *jobs:
        module.add(new)
    return parser


def _run(args: argparse.Namespace) -> int:
    """Run a command. Off a terminal, hold notices back so an error or JSON is printed alone."""
    is_tty, log = os.isatty(2), logging.getLogger("foreword.flags")
    logging.getLogger("foreword.compiling").disabled = getattr(args, "json", False) and not is_tty
    held = MemoryHandler(100, target=_Notices(), flushOnClose=False)
    log.propagate = is_tty or args.command in ("serve", "cluster", "worker", "watch", "demo", "lsp")
    log.handlers = [] if log.propagate else [held]
    vars(args).setdefault("given", {})
    for flag in dict.fromkeys(getattr(args, "repeated", ())):
        log.warning(f"{flag} is given more than once, and only the last counts")
    with closing(held):
        status: int = args.run(args) or 0
        held.flush()
    return status


def main(argv: Sequence[str] | None = None) -> int:
    gc.set_threshold(50_000)  # Otherwise garbage collection takes a fifth of the import time.
    atexit.register(gc.freeze)  # Otherwise the collection at exit takes as long again.
    log = logging.getLogger("foreword")
    log.handlers, log.propagate = [_Notices()], False
    log.setLevel(logging.INFO)
    warnings.showwarning = lambda message, *_, **__: log.warning(str(message))
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _run(_parser().parse_args(argv))
        sys.stdout.flush()
        return status
    except ForewordError as error:
        log.error(str(error))
        return 1
    except MemoryError:
        log.error(OUT_OF_MEMORY)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except OSError as error:
        if error.errno == errno.ENOMEM:
            log.error(OUT_OF_MEMORY)
        elif not isinstance(error, BrokenPipeError):
            log.error(f"{error.filename or 'input or output failed'}: {error.strerror}")
        try:
            sys.stdout.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Or Python's flush at exit fails too.
        return 1
