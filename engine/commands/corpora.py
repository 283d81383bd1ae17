"""The commands for corpora: `perplexity` filters records, and `count` builds a count table."""

import argparse
import json
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from foreword.engine.commands import options
from foreword.engine.commands.options import (
    MODEL,
    Arguments,
    NewCommand,
    Parser,
    amount,
    count,
    path,
)
from foreword.engine.config.settings import Settings
from foreword.engine.text.byte_lines import Block, byte_blocks
from foreword.engine.text.reader import STDIN, Source, check_readable
from foreword.protocol.errors import InputError

if TYPE_CHECKING:
    from foreword.engine.corpora.record_scores import Job
    from foreword.engine.corpora.shards import Place


def share(text: str) -> float:
    if not 0 <= (number := float(text.removesuffix("%")) / (100 if "%" in text else 1)) <= 1:
        raise argparse.ArgumentTypeError("must be a share from 0 to 1, such as 0.3 or 30%")
    return number


def add(new: NewCommand) -> None:
    parser = new("perplexity", perplexity, "score each line or JSON line on its own")
    add, either = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("model", type=path, metavar="MODEL", help=MODEL)
    summary = "UTF-8, also .gz, .xz, .bz2 or .zst (default: standard input)"
    add("files", nargs="*", type=path, default=[STDIN], metavar="FILE", help=summary)
    either("--field", metavar="KEY", help="read JSON lines, with the text under this key")
    either("--plain", action="store_true", help="score lines as text even if they are JSON")
    add("--json", action="store_true", help="write plain lines as JSON objects")
    add("--prefix", default="", metavar="TEXT", help="put this before the keys that are added")
    add("--min", type=amount, default=0, metavar="P", help="keep only perplexities from P up")
    add("--max", type=amount, default=math.inf, metavar="P", help="keep only those up to P")
    summary = "keep only records with at least so many words and sentence ends"
    add("--min-tokens", type=count, default=0, metavar="N", help=summary)
    add("--max-tokens", type=count, default=math.inf, metavar="N", help="or at most so many")
    summary = "keep only those with up to this share of unknown words"
    add("--max-unknown", type=share, default=1, metavar="SHARE", help=summary)
    summary = "of those, keep this share with the lowest perplexity; needs --output"
    add("--keep-best", type=share, metavar="SHARE", help=summary)
    summary = "write a file here for each shard, which may be Parquet or in a folder, and resume"
    add("--output", type=path, metavar="DIR", help=summary)
    add("--skip-bad", action="store_true", help="succeed even if bad records were left out")
    summary = "charge unknown words for it (default: yes, but for an ARPA file alone)"
    add("--spelling", action=argparse.BooleanOptionalAction, help=summary)
    _add_place(parser)

    parser = new("count", count_table, "build a count table from shards, side by side")
    add = parser.add_argument
    add("files", nargs="+", type=path, metavar="SHARD", help="a file, or a folder of them")
    add("--save", required=True, type=path, metavar="DIR", help="where the new state goes")
    add("--field", metavar="KEY", help="read JSON lines or Parquet, with the text under this key")
    add("--order", type=int, default=Settings.order, metavar="N", help="default: %(default)s")
    add("--pretokenized", action="store_true", help="split on whitespace, a sentence a line")
    add("--json", action="store_true")
    options.add_encoding(parser)
    _add_place(parser)


def _add_place(parser: Parser) -> None:
    add = parser.add_argument_group("side by side").add_argument
    add("--jobs", type=count, metavar="N", help="processes (default: one for each core)")
    add("--ray", action="store_true", help="work on the shards with Ray Data")
    summary = "on this Ray cluster, or 'auto' (default: start one here)"
    add("--ray-address", metavar="ADDRESS", help=summary)


def _place(args: Arguments) -> "Place":
    from foreword.engine.corpora.shards import Place

    return Place(args.jobs, args.ray or bool(args.ray_address), args.ray_address)


def perplexity(args: Arguments) -> None:
    for low, high in ("min", "max"), ("min_tokens", "max_tokens"):
        if getattr(args, low) > getattr(args, high):
            problem = f"--{low} is above --{high}, so no record could be kept"
            raise InputError(problem.replace("_", "-"))
    if args.keep_best == 0:
        raise InputError("--keep-best 0 would keep no record")
    if args.field is None and not args.json:
        options.no_effect(args, ["--prefix"], "without --field or --json")
    if args.output is None:
        _check_streamable(args)

    from foreword.engine.corpora.record_scores import Job

    limits = args.min, args.max, args.min_tokens, args.max_tokens, args.max_unknown
    job = Job(args.field, args.json, args.prefix, *limits, args.plain)
    return _to_stdout(args, job) if args.output is None else _to_folder(args, job)


def _check_streamable(args: Arguments) -> None:
    needs = {"--ray": args.ray or args.ray_address, "--keep-best": args.keep_best}
    needs |= {e: os.path.isdir(e) or e.endswith(".parquet") for e in args.files}
    for what in filter(needs.get, needs):
        raise InputError(f"{what}: needs --output DIR, which gets a file for each shard")
    options.check_paths(args.files, [], [])
    for each in args.files:
        check_readable(each)


def _to_folder(args: Arguments, job: "Job") -> None:
    from foreword.engine.corpora.filtering import filter_shards

    given = args.model, args.spelling, args.files, Path(args.output)
    tally, kept, most = filter_shards(*given, job, args.keep_best, _place(args))
    limit = f", up to a perplexity of {most:.6g}" * bool(args.keep_best and kept)
    print(f"kept {kept:,} of {tally.good:,} records{limit}")
    tally.finish(args.skip_bad)


def _to_stdout(args: Arguments, job: "Job") -> None:
    from foreword.engine.corpora.forked import in_order
    from foreword.engine.corpora.record_scores import Job, Result, Tally, score_block
    from foreword.engine.corpora.shards import cores
    from foreword.engine.model import Model

    judge, tally = Model(args.model, spelling=args.spelling)._records, Tally()
    score_block(judge, Job(), Block(1, b"\x01\n"))  # Load the kernels once for all processes.

    def work(item: tuple[int, int, bytes]) -> tuple[int, Result]:
        return item[0], score_block(judge, job, Block(*item[1:]))

    with ExitStack() as stack:
        results = in_order(work, _blocks(args, stack), args.jobs or cores())
        for number, result in stack.enter_context(closing(results)):
            tally.add(Source(args.files[number]).name, Result(*result))
            sys.stdout.buffer.write(result[0])
            sys.stdout.buffer.flush()
    tally.finish(args.skip_bad)


def _blocks(args: Arguments, stack: ExitStack) -> Iterator[tuple[int, int, bytes]]:
    """Yield blocks as (file number, first line's number, lines). Show progress on a terminal."""
    from foreword.engine.corpora.record_scores import check_form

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
                check_form(Source(file).name, block.lines, args.field)
            yield number, *block


def count_table(args: Arguments) -> None:
    from foreword.engine.corpora.counting import count_shards

    setup = args.order, args.pretokenized, args.field, args.encoding
    learner = count_shards(args.files, Path(args.save), setup, _place(args))
    figures = {
        "tokens": learner.totals.tokens,
        "vocabulary": len(learner.engine.alphabet) - 1,
        "ngrams": len(learner.engine.experts.table or ()),
    }
    summary = "{tokens:,} tokens, {vocabulary:,} of them different, and {ngrams:,} n-grams"
    print(json.dumps(figures) if args.json else summary.format(**figures))
