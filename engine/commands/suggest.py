"""The commands of predictive text: `build`, `demo`, and `replay --keystrokes`."""

import json
import os
import secrets
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from foreword.engine.commands import options, predictor_options
from foreword.engine.commands.options import Arguments, NewCommand, path
from foreword.engine.config.loader import Flags
from foreword.engine.interrupts import Interrupts
from foreword.engine.text.reader import PACKED, Source, printable
from foreword.protocol.api import DEFAULT_STREAM
from foreword.protocol.errors import InputError
from foreword.protocol.lines import single_lines

if TYPE_CHECKING:
    from foreword.engine.suggest.predictor import Predictor

TEXT_SUFFIXES = (".txt", ".md", ".rst", ".org", ".text")


def add(new: NewCommand) -> None:
    parser = new("build", build, "make a model for predictive text from your own text")
    add = parser.add_argument
    add(
        "paths",
        nargs="+",
        type=path,
        metavar="PATH",
        help=f"a file, or a folder's {', '.join(TEXT_SUFFIXES)} files at any depth",
    )
    add(
        "--suffix",
        action="append",
        default=[],
        metavar=".EXT",
        help="read such files of a folder too, as in --suffix .py; may be repeated",
    )
    add("--save", required=True, type=path, metavar="DIR", help="the state for Predictor.open")
    either = parser.add_mutually_exclusive_group().add_argument
    either("--language", default="en", metavar="CODES", help="of the starter (default: en)")
    either("--no-starter", action="store_true", help="offer only the words of this text")
    options.add_encoding(parser)
    options.add_model(parser)

    parser = new("demo", demo, "serve a page to type in, on this machine only")
    predictor_options.add(parser, state="a new folder, which is not kept", profile="demo")
    parser.add_argument(
        "--port",
        type=int,
        default=7380,
        metavar="N",
        help="0 is any free one (default: %(default)s)",
    )


def _text_files(folder: str, suffixes: Sequence[str], encoding: str) -> Iterator[Source]:
    """Yield a file, or a folder's text files by name, skipping hidden files and folders."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}")

    if os.path.isfile(folder):
        yield Source(folder, encoding, may_be_empty=True)
        return
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            file = Path(name.lower())
            suffix = Path(file.stem).suffix if file.suffix in PACKED else file.suffix
            source = Source(os.path.join(parent, name), encoding, may_be_empty=True)
            if suffix in suffixes and not name.startswith(".") and source.size:
                yield source


def build(args: Arguments) -> int:
    flags, state = options.model_flags(args), Path(args.save)
    suffixes = [*TEXT_SUFFIXES, *("." + each.lower().lstrip("*.") for each in args.suffix)]
    # Each is read through now, so that a bad file stops the run before it has begun.
    sources = list[Source]()
    for name in args.paths:
        found = [each for each in _text_files(name, suffixes, args.encoding) if sum(map(len, each))]
        if not found:
            kinds = f" in files named {', '.join(suffixes)}: add others with --suffix"
            raise InputError(f"{name}: has no text{kinds if os.path.isdir(name) else ''}")
        sources += found

    with Interrupts() as interrupts:
        from foreword.engine.evaluation.backends import LocalModel
        from foreword.engine.evaluation.replay import Job, Replay
        from foreword.engine.evaluation.report import device_lines
        from foreword.engine.storage.directory import holds_state
        from foreword.engine.suggest.starter import write_starter
        from foreword.engine.suggest.starters.language import language_codes

        languages = [] if args.no_starter else language_codes(args.language)
        if state.is_dir() and holds_state(state):
            raise InputError(f"{state}: holds a model already: save to another directory")
        run = Replay(Job([], sources, False, None, None), interrupts)
        target = partial(LocalModel, flags, args.device, None, state, DEFAULT_STREAM)
        result = run.run(target)
        if state.is_dir():
            write_starter(state, languages)
    read = "until interrupted" if result["interrupted"] else f"from {len(sources):,} files"
    print(f"{printable(args.save)}: learnt {result['tokens']:,} tokens {read}")
    for line in device_lines(result):
        print(line)
    return 128 + interrupts.signal if result["interrupted"] else 0


def demo(args: Arguments) -> None:
    if not 0 <= args.port < 1 << 16:
        raise InputError("--port must be from 0 to 65535")
    from foreword.engine.frontends.demo import Demo, serve_demo

    with Interrupts() as interrupts, tempfile.TemporaryDirectory() as scratch:
        args.state = args.state or scratch
        folder = predictor_options.state_folder(args)
        opened = partial(Demo, folder, args.profile, args.language, args.pretrained)
        serve_demo(opened, args.port, interrupts)


def keystrokes(args: Arguments, train: Sequence[Source], files: Sequence[Source]) -> int:
    """Count keys saved on `files`, after training on `train`. A throwaway profile learns lines."""
    with Interrupts() as interrupts, ExitStack() as stack:
        from tqdm import tqdm

        from foreword.engine.suggest.keystrokes import Typist, table

        predictor = _trained_predictor(args, train, interrupts, stack)
        finished = False
        typist = Typist(predictor, args.keystrokes)
        lines = (line for file in files for line in single_lines(file))
        with suppress(KeyboardInterrupt):
            for line in tqdm(
                interrupts.awaited(lines), "typing", unit=" lines", leave=False, disable=None
            ):
                typist.type(line + "\n")
                predictor.learn(line)
            finished = True
    result = typist.figures() | {"interrupted": not finished}
    print(json.dumps(result, allow_nan=False) if args.json else table(result))
    return 0 if finished else 128 + interrupts.signal


def _trained_predictor(
    args: Arguments, train: Sequence[Source], interrupts: Interrupts, stack: ExitStack
) -> "Predictor":
    from foreword.engine.evaluation.replay import Job, Replay
    from foreword.engine.storage.directory import has_starter, holds_state
    from foreword.engine.suggest.local_backend import LocalBackend, shared_model
    from foreword.engine.suggest.predictor import Predictor
    from foreword.engine.suggest.starter import stored_languages

    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    flags = options.model_flags(args)
    built = bool(train) or flags != Flags({})
    model = Path(args.save or (scratch if built else args.load or scratch))
    if built or args.connect is not None:
        target = options.target(args, flags, model if args.connect is None else None)
        Replay(Job(train, [], False, None, None), interrupts).run(target)
        interrupts.check()
    elif args.load and not (has_starter(model) or holds_state(model)):
        raise InputError(f"{model}: holds no state to load")
    if args.connect is None:
        languages = stored_languages(Path(args.load or model))
        backend = LocalBackend(shared_model(model), languages, scratch)
        return Predictor(backend, None, args.frozen)
    access = {"timeout": args.timeout, "key": args.key, "server_key": args.server_key}
    predictor = Predictor.connect(
        args.connect, profile=secrets.token_hex(), incognito=args.frozen, **access
    )
    stack.enter_context(predictor)
    stack.callback(predictor.delete_profile)
    return predictor
