"""`foreword build`: teaches a profile, or the shared model, a person's own files."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from foreword.engine.commands import options
from foreword.engine.commands.options import Arguments, NewCommand, path
from foreword.engine.config.loader import Flags
from foreword.engine.interrupts import Interrupts
from foreword.engine.text.reader import PACKED, Source, printable, walk
from foreword.protocol import api
from foreword.protocol.api import DEFAULT_STREAM
from foreword.protocol.errors import InputError
from foreword.protocol.lines import Masks, single_lines

TEXT_SUFFIXES = (".txt", ".md", ".rst", ".org", ".text")
_LINES_AT_ONCE = 1000

log = logging.getLogger("foreword.flags")


def add(new: NewCommand) -> None:
    parser = new("build", build, "have predictive text learn your own files")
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
    whose = parser.add_mutually_exclusive_group().add_argument
    whose("--profile", default="default", metavar="NAME", help="whose text (default: %(default)s)")
    summary = "make a model that every profile draws on, and that forget cannot erase from"
    whose("--shared", action="store_true", help=summary)
    either = parser.add_mutually_exclusive_group().add_argument
    either("--language", metavar="CODES", help="of the starter (default: the state's, or en)")
    either("--no-starter", action="store_true", help="offer only the words of this text")
    options.add_encoding(parser)
    options.add_model(parser)


def _text_files(folder: str, suffixes: Sequence[str], encoding: str) -> Iterator[Source]:
    """Yield a file, or a folder's text files by name, but for hidden ones and stores of secrets."""

    from foreword.engine.suggest.secret_labels import is_secret_file

    if os.path.isfile(folder):
        yield Source(folder, encoding, may_be_empty=True)
        return
    for parent, folders, names in walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            file = Path(name.lower())
            suffix = Path(file.stem).suffix if file.suffix in PACKED else file.suffix
            source = Source(os.path.join(parent, name), encoding, may_be_empty=True)
            if suffix in suffixes and not name.startswith(".") and source.size:
                if is_secret_file(os.path.realpath(source.path)):
                    log.warning(f"{source.name}: is left out, as it seems to hold secrets")
                else:
                    yield source


class _Screened(Source):
    """A file without its secrets."""

    def __iter__(self) -> Iterator[str]:
        from foreword.engine.suggest.passwords import screened

        lines = screened(single_lines(super().__iter__()))
        while text := "".join(each + "\n" for each in islice(lines, _LINES_AT_ONCE)):
            yield text


def build(args: Arguments) -> int:
    flags, state = options.model_flags(args), Path(args.save)
    api.check({"v": api.VERSION, "op": "learn", "text": "", "profile": args.profile})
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
        from foreword.engine.storage.directory import has_starter
        from foreword.engine.suggest.starter import write_starter
        from foreword.engine.suggest.starters.language import language_codes

        languages = [] if args.no_starter else language_codes(args.language or "en")
        if args.shared:
            _build_shared(args, flags, sources, interrupts)
        else:
            if flags != Flags({}):
                log.warning("model flags have no effect without --shared")
            _build_profile(args, sources, interrupts)
        if state.is_dir() and (args.no_starter or args.language or not has_starter(state)):
            write_starter(state, languages)
    return interrupts.signal and 128 + interrupts.signal


def _build_profile(args: Arguments, sources: list[Source], interrupts: Interrupts) -> None:
    from foreword.engine.storage.directory import holds_state, read_state
    from foreword.engine.storage.files import naming
    from foreword.engine.suggest.profile import Profile
    from foreword.engine.suggest.profile_db import ProfileDb

    with naming(state := Path(args.save), "used as a state directory"):
        state.mkdir(0o700, parents=True, exist_ok=True)
    masks = Masks(read_state(state).tree.get("masks", ()) if holds_state(state) else ())
    profile = Profile(ProfileDb(state, args.profile), masks)
    # The newest files come last, since the latest text counts for most.
    files = sorted(sources, key=lambda each: os.path.getmtime(each.path))
    with suppress(KeyboardInterrupt):
        new = profile.learn_notes(interrupts.awaited(single_lines(each)) for each in files)
        whose = f"{printable(args.save)}: the profile '{printable(args.profile)}'"
        print(f"{whose} learnt {new:,} new lines from {len(sources):,} files")


def _build_shared(
    args: Arguments, flags: Flags, sources: list[Source], interrupts: Interrupts
) -> None:
    from foreword.engine.evaluation.backends import LocalModel
    from foreword.engine.evaluation.replay import Job, Replay
    from foreword.engine.evaluation.report import device_lines
    from foreword.engine.storage.directory import holds_state

    if (state := Path(args.save)).is_dir() and holds_state(state):
        raise InputError(f"{state}: holds a model already: save to another directory")
    screened = [_Screened(each.path, each.encoding, may_be_empty=True) for each in sources]
    run = Replay(Job([], screened, False, None, None), interrupts)
    result = run.run(partial(LocalModel, flags, args.device, None, state, DEFAULT_STREAM))
    read = "until interrupted" if result["interrupted"] else f"from {len(sources):,} files"
    print(f"{printable(args.save)}: learnt {result['tokens']:,} tokens {read}")
    for line in device_lines(result):
        print(line)
