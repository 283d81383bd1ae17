"""`foreword watch`: what is new in a log, or with no file, what a server is learning."""

import argparse
import logging
import math
import os
import re
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from foreword.engine.commands import options, watch_server
from foreword.engine.commands.options import Arguments, NewCommand, path, same_file
from foreword.engine.logwatch.counters import Counters
from foreword.engine.logwatch.finder import Finder, is_pattern
from foreword.engine.logwatch.log_file import check_encoding
from foreword.engine.logwatch.reports import REPORTS, Settings
from foreword.engine.logwatch.view import View
from foreword.engine.text.reader import check_readable
from foreword.protocol.errors import InputError

DIFFERENT = 3
"""The exit status when something was shown that the baseline lacks."""
_LOCAL = (
    "--follow --state --baseline --all --sensitivity --false-alarms --session --report --metrics"
)
_REMOTE = "--connect --above --stream --alerts --recent --timeout --key --server-key"
_NOT_WITH_KINDS = "--follow --all --exec --report --metrics --only --mute"
_METRICS_PORT = "9371"


def reports(text: str) -> list[str]:
    names = [each.strip() for each in text.split(",")]
    if not {*names} <= {*REPORTS}:
        raise argparse.ArgumentTypeError(f"must be one or more of {','.join(REPORTS)}")
    return names


def sensitivity(text: str) -> float:
    if not 0.1 <= float(text) <= 10:
        raise argparse.ArgumentTypeError("must be from 0.1 to 10")
    return float(text)


def false_alarms(text: str) -> float:
    if not 0.001 <= float(text) <= 1000:
        raise argparse.ArgumentTypeError("must be from 0.001 to 1000")
    return float(text)


def ids(text: str) -> list[str]:
    names = [each.strip().lower() for each in text.split(",")]
    if not all(re.fullmatch("[0-9a-f]{8}", each) for each in names):
        raise argparse.ArgumentTypeError("must be one or more alerts' ids, each of 8 hex digits")
    return names


def key(text: str) -> str:
    if not text.strip("=:_- "):
        raise argparse.ArgumentTypeError("must be a field's name, such as request_id")
    return text


def add(new: NewCommand) -> None:
    parser = new("watch", watch, "show a log's incidents, or what a server is learning")
    add = parser.add_argument
    add(
        "files",
        nargs="*",
        type=path,
        metavar="FILE",
        help="logs, folders, quoted globs, or - for standard input",
    )
    add("--follow", "-f", action="store_true", help="go on as the files grow and are rotated")
    add(
        "--state",
        type=path,
        metavar="DIR",
        help="keep what was learnt, and how far files were read",
    )
    summary = (
        f"learn this log first, and exit with {DIFFERENT} if anything is shown; may be repeated"
    )
    add("--baseline", action="append", default=[], type=path, metavar="FILE", help=summary)
    summary = f"of {','.join(REPORTS)} (default: all)"
    add("--only", action="extend", type=reports, metavar="LIST", help=summary)
    summary = "how many a healthy day may have (default: 1)"
    add("--false-alarms", type=false_alarms, default=1.0, metavar="N", help=summary)
    summary = "divide every threshold by this (default: 1)"
    add("--sensitivity", type=sensitivity, default=1.0, metavar="X", help=summary)
    add("--mute", action="extend", type=ids, metavar="IDS", help="never show these alerts")
    summary = "the field that names a request or trace (default: find it)"
    add("--session", type=key, metavar="KEY", help=summary)
    add("--kinds", action="store_true", help="list the kinds of line in the logs or the state")
    add("--report", type=path, metavar="FILE", help="write the incidents as a web page")
    summary = f"answer Prometheus there (default: 127.0.0.1:{_METRICS_PORT})"
    add("--metrics", nargs="?", const=_METRICS_PORT, metavar="[HOST:]PORT", help=summary)
    add("--all", action="store_true", help="print every line, shown or not")
    add("--exec", metavar="COMMAND", help="run this for each alert, with it as JSON on stdin")
    add("--json", action="store_true", help="print one JSON object per line")
    add("--color", choices=("auto", "always", "never"), default="auto", help="default: auto")
    options.add_encoding(parser)

    add = parser.add_argument_group("without a FILE, a server's streams").add_argument
    add("--alerts", action="store_true", help="show the alerts of 'serve --alerts', not all lines")
    add("--recent", action="store_true", help="with --alerts, start with those that it has kept")
    add("--above", type=float, default=-1, metavar="BITS", help="only lines of more bits a token")
    add("--stream", metavar="NAME", help="default: all")
    options.add_connection(parser)


def _given(args: Arguments, flags: str) -> list[str]:
    named = ((each, getattr(args, each[2:].replace("-", "_"))) for each in flags.split())
    return [
        flag
        for flag, value in named
        if flag in args.given or (value and isinstance(value, bool | list))
    ]


def watch(args: Arguments) -> int:
    terminal = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    colour = args.color == "always" or (args.color == "auto" and terminal)
    if args.files or args.kinds:
        for flag in _given(args, _REMOTE):
            raise InputError(f"{flag} is for a server, so it cannot go with a FILE")
        named = len(args.files) > 1 or any(map(is_pattern, args.files))
        return _watch_files(args, View(args.json, colour, named, args.exec))
    for flag in _given(args, _LOCAL):
        raise InputError(f"{flag} needs a FILE to watch, or - for standard input")
    if math.isnan(args.above):
        raise InputError("--above must be a number of bits")
    args.connect = options.endpoint(args)
    if args.alerts:
        options.no_effect(args, ["--above"], "with --alerts")
        watch_server.show_alerts(args, View(args.json, colour, args.stream is None, args.exec))
    else:
        for flag in _given(args, "--only --exec --mute --recent"):
            raise InputError(f"{flag} needs a FILE to watch, - for standard input, or --alerts")
        watch_server.show_lines(args, colour)
    return 0


def _watch_files(args: Arguments, view: View) -> int:
    check_encoding(args.encoding)
    for flag in _given(args, _NOT_WITH_KINDS) if args.kinds else ():
        raise InputError(f"{flag} cannot go with --kinds")
    if not (args.files or args.state):
        raise InputError("--kinds needs a FILE or a --state")
    own, goes_on = [each for each in (args.state, args.report) if each], args.follow or args.state
    baselines = Finder(args.baseline, own, skip_rotated=False).first_files(may_be_none=False)
    finder = Finder(args.files, own, skip_rotated=bool(goes_on))
    files = finder.first_files(may_be_none=args.follow)
    options.check_paths([*baselines, *files], [args.report] if args.report else [], [])
    for each in *baselines, *files:
        check_readable(each)

    from foreword.engine.logwatch.job import Job, list_kinds, watch

    is_own_past = any(same_file(one, other) for one in baselines for other in files)
    settings = Settings(
        frozenset(args.only or REPORTS),
        args.false_alarms,
        args.sensitivity,
        args.session,
        frozenset(args.mute or ()),
        comparing=bool(baselines) and not (args.follow or is_own_past),
    )
    state, report = (each and Path(each) for each in (args.state, args.report))
    reading = args.follow, state, args.encoding
    job = Job(files, finder, baselines, *reading, settings, args.all, report, Counters())
    if args.kinds:
        list_kinds(job, view)
        return 0
    with ExitStack() as stack:
        if args.metrics:
            from foreword.engine.server.metrics import WatchMetrics

            metrics = stack.enter_context(closing(WatchMetrics(args.metrics, job.counters)))
            logging.getLogger("foreword").info(f"metrics are at {metrics.endpoint}")
        return DIFFERENT if watch(job, view) and args.baseline else 0
