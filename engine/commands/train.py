"""The `foreword train` command, and `export`, which writes a model in other programs' formats."""

import json
import logging
from collections.abc import Iterator
from dataclasses import fields
from functools import partial
from pathlib import Path

from foreword.engine.commands import options
from foreword.engine.commands.options import Arguments, NewCommand, path
from foreword.engine.interrupts import Interrupts
from foreword.engine.text.reader import Source
from foreword.engine.text.tagged_corpus import read_tagged
from foreword.engine.text.tokenise import Tokens, new_tokeniser
from foreword.engine.training.hyperparameters import Hyperparameters
from foreword.protocol.errors import InputError

_HELP = {
    "passes": "at most so many",
    "patience": "stop an expert after so many passes in a row without a gain",
    "rate": "scales the experts' learning rates",
    "dropout": "the share of inputs and hidden units left out",
    "decay": "weight decay per pass",
}


def add(new: NewCommand) -> None:
    parser = new("train", train, "learn a text in several passes")
    add = parser.add_argument
    add("file", type=path, metavar="FILE", help="text, also .gz, .xz or .bz2; - is standard input")
    add("--valid", required=True, type=path, metavar="FILE", help="other text of the same kind")
    add("--save", required=True, type=path, metavar="DIR", help="an unfinished run goes on")
    add("--json", action="store_true", help="print one JSON object in place of the table")
    options.add_tagged(parser)
    options.add_encoding(parser)
    options.add_model(parser)
    add = parser.add_argument_group("training").add_argument
    for each in fields(Hyperparameters):
        kind = type(each.default)
        summary = f"{_HELP[each.name]} (default: %(default)s)"
        metavar = "X" if kind is float else "N"
        add(f"--{each.name}", type=kind, default=each.default, metavar=metavar, help=summary)

    parser = new("export", export, "write a stored model's n-grams or word vectors")
    add = parser.add_argument
    add("state", type=path, metavar="DIR")
    add("--arpa", type=path, metavar="FILE", help="the count table, also as .gz, .xz or .bz2")
    add("--vectors", type=path, metavar="FILE", help="in word2vec's text format")
    add("--expert", metavar="NAME", help="whose vectors (default: the first neural expert)")


def _pieces(source: Source, tagged: bool, pretokenized: bool) -> Iterator[Tokens]:
    return read_tagged(source) if tagged else map(new_tokeniser(pretokenized).feed, source)


def train(args: Arguments) -> int:
    values = {each.name: getattr(args, each.name) for each in fields(Hyperparameters)}
    hyperparameters = Hyperparameters(**values)
    flags = options.model_flags(args)
    sources = [Source(each, args.encoding) for each in (args.file, args.valid)]
    options.check_paths([args.file, args.valid], [], [])
    for source in sources:
        source.check()
    if options.same_file(args.file, args.valid):
        raise InputError(
            "--valid must be other text than FILE, or it would reward learning by rote"
        )

    with Interrupts() as interrupts:
        from foreword.engine.evaluation.report import device_lines, expert_rows
        from foreword.engine.training.trainer import Trainer

        training = Trainer(flags, hyperparameters, args.device, interrupts, Path(args.save))
        try:
            result = training.run(*(partial(_pieces, each, args.tagged) for each in sources))
        except KeyboardInterrupt:
            logging.getLogger("foreword").info(
                "stopped: the same command goes on from the last pass"
            )
            return 128 + interrupts.signal
    if args.json:
        print(json.dumps(result, allow_nan=False))
    else:
        rows = *expert_rows(result["valid"]), *device_lines(result)
        print("On the validation text, learning on:\n", *rows, sep="\n")
    return 0


def export(args: Arguments) -> None:
    if not (args.arpa or args.vectors):
        raise InputError("say what to write: --arpa FILE, --vectors FILE or both")
    if args.expert and not args.vectors:
        options.no_effect(args, ["--expert"], "without --vectors")
    options.check_paths([], [each for each in (args.arpa, args.vectors) if each], [args.state])

    from foreword.engine.core.checkpoint import open_for_predictions
    from foreword.engine.core.exports import export_arpa, export_vectors
    from foreword.engine.storage.directory import read_state

    learner = open_for_predictions(read_state(Path(args.state)))
    if args.vectors:
        export_vectors(learner, args.expert, Path(args.vectors))
    if args.arpa:
        export_arpa(learner.engine, Path(args.arpa))
