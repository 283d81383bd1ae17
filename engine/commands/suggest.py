"""The commands of predictive text: `demo` and `replay --keystrokes`."""

import json
import secrets
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from foreword.engine.commands import options, predictor_options
from foreword.engine.commands.options import Arguments, NewCommand
from foreword.engine.config.loader import Flags
from foreword.engine.interrupts import Interrupts
from foreword.engine.text.reader import Source
from foreword.protocol.errors import InputError
from foreword.protocol.lines import single_lines

if TYPE_CHECKING:
    from foreword.engine.suggest.predictor import Predictor


def add(new: NewCommand) -> None:
    parser = new("demo", demo, "serve a page to type in, on this machine only")
    predictor_options.add(parser, state="a new folder, which is not kept", profile="demo")
    parser.add_argument(
        "--port",
        type=int,
        default=7380,
        metavar="N",
        help="0 is any free one (default: %(default)s)",
    )


def demo(args: Arguments) -> None:
    if not 0 <= args.port < 1 << 16:
        raise InputError("--port must be from 0 to 65535")
    from foreword.engine.demo.answers import Demo
    from foreword.engine.demo.server import serve_demo

    with Interrupts() as interrupts, tempfile.TemporaryDirectory() as scratch:
        args.state = args.state or scratch
        folder = predictor_options.state_folder(args)
        opened = partial(Demo, folder, args.profile, args.language, args.pretrained)
        serve_demo(opened, args.port, interrupts)


def keystrokes(args: Arguments, train: Sequence[Source], files: Sequence[Source]) -> int:
    """Count keys saved on `files`, after training on `train`. A throwaway profile learns lines."""
    with Interrupts() as interrupts, ExitStack() as stack:
        from foreword.engine.progress import Bar
        from foreword.engine.suggest.keystrokes import Typist, table

        predictor = _trained_predictor(args, train, interrupts, stack)
        finished = False
        typist = Typist(predictor, args.keystrokes)
        lines = (line for file in files for line in single_lines(file))
        with suppress(KeyboardInterrupt):
            for line in Bar(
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
