"""The `foreword replay` command, which scores and learns text files."""

import argparse
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from foreword.engine.commands import options
from foreword.engine.commands.options import Arguments, NewCommand, count, path
from foreword.engine.commands.suggest import keystrokes
from foreword.engine.interrupts import Interrupts
from foreword.engine.text.reader import Source, check_readable
from foreword.protocol.api import MAX_K
from foreword.protocol.errors import InputError

PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def add(new: NewCommand) -> None:
    parser = new("replay", replay, "stream text through the model, scoring and then learning it")
    add = parser.add_argument
    summary = "text, also .gz, .xz, .bz2 or .zst; - is standard input"
    add("files", nargs="+", type=path, metavar="FILE", help=summary)
    summary = "learn FILE first, unscored"
    add("--train", action="append", type=path, default=[], metavar="FILE", help=summary)
    add("--frozen", action="store_true", help="do not learn from the scored text")
    summary = "charge new words for it (default: yes, but for a frozen ARPA file alone)"
    add("--spelling", action=argparse.BooleanOptionalAction, help=summary)
    summary = "type the text with K suggestions, and count the keys saved"
    add("--keystrokes", type=count, metavar="K", help=summary)
    add("--load", type=path, metavar="DIR", help="start from the state in DIR")
    add("--save", type=path, metavar="DIR", help="keep the state in DIR")
    options.add_stream(parser)
    options.add_mask(parser, stored=True)
    add("--field", metavar="KEY", help="read JSON lines, with the text under this key")
    options.add_tagged(parser)
    options.add_encoding(parser)
    options.add_model(parser)
    options.add_alphabet(parser)
    options.add_connection(parser, default="none")

    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print one JSON object in place of the table")
    add("--scores", type=path, metavar="FILE", help="write one JSON line per scored token")
    add(
        "--plot", type=path, metavar="FILE.png", help="draw the learning curves and mixture weights"
    )


def _reader(args: Arguments) -> Callable[[Source], Iterator[Any]]:
    """Return the function that reads a file as the flags say."""
    from foreword.engine.evaluation.inputs import exact_bytes, field_ids, field_texts
    from foreword.engine.text.tagged_corpus import read_tagged

    texts: Callable[[Source], Iterator[str]] = iter
    if args.field is not None and args.vocab_size:
        return partial(field_ids, key=args.field)
    if args.field is not None:
        texts = partial(field_texts, key=args.field)
    elif args.bytes or args.tagged:
        return exact_bytes if args.bytes else read_tagged
    if args.tokenizer:
        return lambda source: options.tokenizer(args.tokenizer).read(texts(source))
    return texts


def replay(args: Arguments) -> int:
    if args.plot and Path(args.plot).suffix.lower() not in PLOT_SUFFIXES:
        raise InputError(f"{args.plot}: a plot's name must end in {', '.join(PLOT_SUFFIXES)}")
    if args.connect is not None and (
        args.load or args.save or args.vocab or args.tagger or args.device != "auto"
    ):
        raise InputError(
            "--connect uses the server's model, so not --load, --save, --vocab, --tagger, --device"
        )
    if args.drop_masks and (args.connect is not None or not args.load):
        raise InputError("--drop-masks is for the state of --load")
    if args.spelling is not None and (args.connect is not None or args.keystrokes):
        raise InputError("--spelling and --no-spelling do not go with --connect or --keystrokes")
    if args.connect is None:
        options.no_effect(args, ["--timeout", "--key", "--server-key"], "without --connect")
    if args.keystrokes and not args.train:
        options.no_effect(args, ["--stream"], "on --keystrokes without --train")
    if args.tagged and args.mask:
        raise InputError("--mask works on plain text, so not with --tagged")
    if args.keystrokes and (args.scores or args.plot or args.mask or args.tagged):
        raise InputError("--keystrokes does not go with --scores, --plot, --mask or --tagged")
    as_ids = args.bytes or args.tokenizer or args.vocab_size
    if (as_ids or args.field is not None) and (args.keystrokes or args.tagged):
        raise InputError("--keystrokes and --tagged read words, and not from --field")
    if as_ids and args.mask:
        raise InputError("--mask needs a model of words, not of token ids or bytes")
    if args.keystrokes and args.save and not args.train:
        raise InputError("with --keystrokes, --save keeps only what --train has taught")
    if (args.keystrokes or 0) > MAX_K:
        raise InputError(f"--keystrokes must be at most {MAX_K}")
    train = [Source(each, args.encoding) for each in args.train]
    files = [Source(each, args.encoding) for each in args.files]
    for source in *train, *files:
        if args.bytes and args.field is None:
            check_readable(source.path)
        else:
            source.check()
    groups = (
        (args.vocab, args.config, args.tagger, args.arpa, *args.train, *args.files),
        (args.scores, args.plot),
        (args.load, args.save),
    )
    options.check_paths(*([each for each in group if each] for group in groups))
    if args.keystrokes:
        return keystrokes(args, train, files)

    with Interrupts() as interrupts:
        from foreword.engine.evaluation.replay import Job, Replay
        from foreword.engine.evaluation.report import table

        job = Job(train, files, args.frozen, args.scores, args.plot, _reader(args))
        run = Replay(job, interrupts)
        save = Path(args.save) if args.save else None
        result = run.run(options.target(args, options.model_flags(args), save))
    if args.tokenizer and not options.tokenizer(args.tokenizer).lossless:
        for figures in filter(None, (result, result["train"])):
            for each in figures, *figures["experts"].values():
                each["bits_per_byte"] = None
    print(json.dumps(result, allow_nan=False) if args.json else table(result), flush=True)
    run.draw()
    return 128 + interrupts.signal if result["interrupted"] else 0
