"""The `foreword` command: arguments in, figures or one line of error out."""

import argparse
import json
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from foreword import __version__
from foreword.engine.interrupts import Interrupts
from foreword.engine.reader import STDIN, Source, printable
from foreword.engine.settings import DEVICES, EXPERTS, MAX_ORDER, Settings
from foreword.protocol.errors import ForewordError, InputError

PLOT_SUFFIXES = (".png", ".svg", ".pdf")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"foreword: {printable(message)} (see '{self.prog} --help')\n")


def _parser() -> argparse.ArgumentParser:
    # No abbreviations: one that works today would break when a flag is added.
    parser = _Parser(
        "foreword", description="A language model that learns while it reads.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"foreword {__version__}")
    replay = parser.add_subparsers(dest="command", required=True).add_parser(
        "replay",
        help="score text while learning from it",
        description="Stream text through the model. Each token is scored, then learnt.",
        allow_abbrev=False,
    )
    add = replay.add_argument
    add("files", nargs="+", metavar="FILE", help="text, also .gz, .xz or .bz2; - is standard input")

    add = replay.add_argument_group("text").add_argument
    add("--train", action="append", default=[], metavar="FILE", help="learn FILE first, unscored")
    add("--frozen", action="store_true", help="do not learn from the scored text")
    add("--pretokenized", action="store_true", help="split on whitespace, a sentence a line")
    add("--encoding", default="utf-8", metavar="NAME", help="of all input (default: utf-8)")

    add = replay.add_argument_group("model").add_argument
    add("--experts", default=",".join(EXPERTS), metavar="LIST", help="default: %(default)s")
    orders = f"of kn, 1 to {MAX_ORDER} (default: %(default)s)"
    add("--order", type=int, default=Settings.order, metavar="N", help=orders)
    add("--vocab", metavar="FILE", help="know only the words in FILE; all others are <unk>")
    add("--seed", type=int, default=Settings.seed, metavar="N", help="default: %(default)s")
    add("--device", choices=DEVICES, default="auto", help="of fofe and tfrbm (default: auto)")

    add = replay.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print one JSON object in place of the table")
    add("--scores", metavar="FILE", help="write one JSON line per scored token")
    add("--plot", metavar="FILE.png", help="draw the learning curves and mixture weights")
    return parser


def _check_paths(inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """Refuse now what would fail after a long run, or would destroy a file that is in use."""
    if inputs.count(STDIN) > 1:
        raise InputError("standard input can be read only once")
    for i, output in enumerate(outputs):
        if output == STDIN:
            raise InputError("--scores needs a file name: standard output carries the figures")
        place = output if os.path.exists(output) else os.path.dirname(output) or "."
        if os.path.isdir(output) or not os.access(place, os.W_OK):
            raise InputError(f"{output}: cannot be written: it needs a name in a writable folder")
        for other in [*inputs, *outputs[:i]]:
            try:
                same = os.path.samestat(os.stat(0 if other == STDIN else other), os.stat(output))
            except OSError:
                same = os.path.realpath(other) == os.path.realpath(output)
            if same:
                raise InputError(f"{output}: refusing to overwrite a file that this run uses")


def _read_vocabulary(source: Source, pretokenized: bool) -> tuple[str, ...]:
    """The tokens of a word list or a sample text. KenLM's markers in it stand for no word."""
    from foreword.engine.tokenise import new_tokeniser

    tokeniser = new_tokeniser(pretokenized)
    words = dict.fromkeys(word for block in source for word in tokeniser.feed(block).words)
    if not any(word.strip() for word in words):
        raise InputError(f"{source.name}: there are no words in this vocabulary")
    return tuple(word for word in words if word not in ("<s>", "</s>"))


def _replay(args: argparse.Namespace) -> int:
    vocab = [] if args.vocab is None else [args.vocab]
    paths = [*vocab, *args.train, *args.files]
    outputs = [path for path in (args.scores, args.plot) if path is not None]
    if "" in paths + outputs:
        raise InputError("a file name is empty")
    if args.plot and Path(args.plot).suffix.lower() not in PLOT_SUFFIXES:
        raise InputError(f"{args.plot}: a plot's name must end in {', '.join(PLOT_SUFFIXES)}")
    sources = {path: Source(path, args.encoding) for path in paths}
    for source in sources.values():
        source.check()
    _check_paths(paths, outputs)
    settings = Settings(
        experts=tuple(name.strip() for name in args.experts.split(",")),
        order=args.order,
        seed=args.seed,
        pretokenized=args.pretokenized,
        vocabulary=_read_vocabulary(sources[args.vocab], args.pretokenized) if vocab else None,
    )
    train, files = ([sources[path] for path in group] for group in (args.train, args.files))

    with Interrupts() as interrupts:
        # These load numba, which takes too long for --help or a mistyped name to wait for.
        from foreword.engine.replay import Job, Replay
        from foreword.engine.report import table

        job = Job(settings, args.device, train, files, args.frozen, args.scores, args.plot)
        replay = Replay(job, interrupts)
        result = replay.run()
    print(json.dumps(result, allow_nan=False) if args.json else table(result), flush=True)
    replay.draw()
    return 128 + interrupts.signal if result["interrupted"] else 0


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        return _replay(args)
    except ForewordError as error:
        print(f"foreword: {printable(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Or Python's last flush fails too.
        return 1
