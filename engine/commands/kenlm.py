"""The commands for KenLM's jobs: `perplexity` of records, and `convert` and `merge` of models."""

import argparse
import json
import logging
import math
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from foreword.engine.commands import options
from foreword.engine.commands.options import Arguments, NewCommand, count, path
from foreword.engine.config.loader import arpa_source
from foreword.engine.text.byte_lines import Block, byte_blocks
from foreword.engine.text.reader import STDIN, Source, check_readable, printable
from foreword.protocol.errors import ForewordError, InputError
from foreword.protocol.lines import single_lines

_MODEL = "a state directory, an ARPA file, or a file from 'convert'"
_is_json_array = re.compile(rb'\s*\[\s*\{?\s*(?:(?<=[{\s])"(?:[^"\n]*)"\s*:|\Z)').match
_is_json_object = re.compile(rb'\s*\{\s*"(?:[^"\\\n]|\\.)*"\s*:').match
_HOPELESS = 100
"""Bad records, with no good one yet, after which to give up: the flags or the file are wrong."""

log = logging.getLogger("foreword")


def bound(text: str) -> float:
    if not float(text) >= 0:
        raise argparse.ArgumentTypeError("must be a number of 0 or more")
    return float(text)


def add(new: NewCommand) -> None:
    parser = new("perplexity", perplexity, "score each line or JSON line on its own")
    add, either = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("model", type=path, metavar="MODEL", help=_MODEL)
    summary = "UTF-8, also .gz, .xz, .bz2 or .zst (default: standard input)"
    add("files", nargs="*", type=path, default=[STDIN], metavar="FILE", help=summary)
    either("--field", metavar="KEY", help="read JSON lines, with the text under this key")
    either("--plain", action="store_true", help="score lines as text even if they are JSON")
    add("--json", action="store_true", help="write plain lines as JSON objects")
    add("--prefix", default="", metavar="TEXT", help="put this before the keys that are added")
    add("--min", type=bound, default=0, metavar="P", help="keep only perplexities from P up")
    add("--max", type=bound, default=math.inf, metavar="P", help="keep only those up to P")
    add("--skip-bad", action="store_true", help="succeed even if bad records were left out")
    summary = "charge unknown words for it (default: yes, but for an ARPA file alone)"
    add("--spelling", action=argparse.BooleanOptionalAction, help=summary)
    add("--jobs", type=count, metavar="N", help="processes (default: one for each core)")

    parser = new("convert", convert, "turn an ARPA file into one that opens at once")
    parser.add_argument("arpa", type=path, metavar="ARPA")
    parser.add_argument("target", type=path, metavar="FILE")
    options.add_encoding(parser)

    parser = new("merge", merge, "mix several models, with weights fitted on a text")
    add = parser.add_argument
    add("models", nargs="+", type=path, metavar="MODEL", help=_MODEL)
    add("--fit", required=True, type=path, metavar="FILE", help="text that none of them has learnt")
    add("--save", required=True, type=path, metavar="DIR", help="where the new state goes")
    add("--json", action="store_true")
    options.add_encoding(parser)


def perplexity(args: Arguments) -> None:
    if args.min > args.max:
        raise InputError("--min is above --max, so no record could be kept")
    if args.field is None and not args.json:
        options.no_effect(args, ["--prefix"], "without --field or --json")
    options.check_paths(args.files, [], [])
    for each in args.files:
        check_readable(each)

    from foreword.engine.commands.forked import in_order
    from foreword.engine.commands.record_scores import Job, Result, score_block
    from foreword.engine.model import Model

    model = Model(args.model, spelling=args.spelling)
    job = Job(args.field, args.json, args.prefix, args.min, args.max)
    score_block(model, Job(), Block(1, b"\x01\n"))  # Load the kernels once for all processes.

    def work(item: tuple[int, int, bytes]) -> tuple[int, Result]:
        return item[0], score_block(model, job, Block(*item[1:]))

    with ExitStack() as stack:
        results = in_order(work, _blocks(args, stack), args.jobs or _processes())
        _write(stack.enter_context(closing(results)), args)


def _processes() -> int:
    if sys.platform != "linux" or "torch" in sys.modules:  # Torch has threads of its own.
        return 1
    return len(os.sched_getaffinity(0))


def _blocks(args: Arguments, stack: ExitStack) -> Iterator[tuple[int, int, bytes]]:
    """Yield blocks as (file number, first line's number, lines). Show progress on a terminal."""
    progress: Callable[[int], object] = int
    if sys.stderr.isatty() and not sys.stdout.isatty():
        from foreword.engine.progress import Bar

        sizes = [Source(each).size for each in args.files]
        total = None if None in sizes else sum(filter(None, sizes))
        bar = Bar(total=total, unit="B", unit_scale=True, leave=False)
        progress = stack.enter_context(bar).update
    for number, file in enumerate(args.files):
        for block in byte_blocks(file, progress):
            if block.first == 1 and not args.plain:
                _check_form(Source(file).name, block.lines, args.field)
            yield number, *block


def _check_form(name: str, start: bytes, field: str | None) -> None:
    """Refuse JSON that would be scored as prose, or whose every line would be a bad record."""
    if _is_json_array(start) or (field is not None and start.lstrip().startswith(b"[\n")):
        raise InputError(f"{name}: is one JSON array: make JSON lines of it, as with jq -c '.[]'")
    if field is None and _is_json_object(start):
        raise InputError(f"{name}: is JSON: give its text's key as --field, or else --plain")


def _write(results: Iterator[Any], args: Arguments) -> None:
    """Write the results. Fail at the end if some records were bad, or early if all seem to be."""
    bad, good, told = 0, 0, set[str]()
    for number, (output, problems, scored, renamed) in results:
        name, bad, good = Source(args.files[number]).name, bad + len(problems), good + scored
        if not good and bad >= _HOPELESS:
            line, problem = problems[0]
            raise InputError(f"{name}: line {line}: {problem}; none of {bad:,} records is good")
        for line, problem in problems:
            log.warning(f"{name}: line {line}: {problem}")
        for taken, key in renamed:
            if key not in told:
                log.warning(f"records that have a field '{taken}' keep it, and gain '{key}'")
            told.add(key)
        sys.stdout.buffer.write(output)
        sys.stdout.buffer.flush()
    if bad and not (good and args.skip_bad):
        advice = "; --skip-bad accepts that" if good else ""
        raise ForewordError(f"bad records that were left out: {bad:,} of {bad + good:,}{advice}")
    if bad:
        log.warning(f"bad records that were left out: {bad:,} of {bad + good:,}")


def convert(args: Arguments) -> None:
    options.check_paths([args.arpa], [args.target], [])
    source = arpa_source(args.arpa, args.encoding)

    from foreword.engine.experts.arpa_reader import read_arpa
    from foreword.engine.experts.mapped import write_mapped
    from foreword.engine.storage.mapped_head import is_mapped

    if is_mapped(args.arpa):
        raise InputError(f"{args.arpa}: has been converted already")
    write_mapped(read_arpa(source), Path(args.target))


def merge(args: Arguments) -> None:
    (source := Source(args.fit, args.encoding)).check()

    from foreword.engine.config.settings import part_names
    from foreword.engine.model import Model
    from foreword.engine.storage.directory import holds_state

    if os.path.isdir(args.save) and holds_state(Path(args.save)):
        raise InputError(f"{args.save}: holds a state already")
    model = Model(args.models, encoding=args.encoding)
    figures = model._fit(single_lines(source))
    model.save(args.save)
    parts = [figures["experts"][name] for name in part_names(len(args.models))]
    rows = [{"model": name} | each for name, each in zip(args.models, parts, strict=True)]
    if args.json:
        print(json.dumps({"perplexity": figures["perplexity"], "models": rows}))
        return
    print("perplexity  weight  model")
    for row in *rows, {"model": "the mixture, as it was fitted", "weight": 1} | figures:
        print(f"{row['perplexity']:10.2f}  {row['weight']:6.3f}  {printable(str(row['model']))}")
