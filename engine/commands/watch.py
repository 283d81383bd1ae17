"""`foreword watch`: what is new in a log, or with no file, what a server is learning."""

import argparse
import math
import os
import sys
from pathlib import Path

from foreword.engine.commands import options, watch_server
from foreword.engine.commands.options import Arguments, NewCommand, path
from foreword.engine.logwatch.log_file import check_encoding
from foreword.engine.logwatch.reports import REPORTS, Settings
from foreword.engine.logwatch.view import View
from foreword.engine.text.reader import check_readable
from foreword.protocol.errors import InputError

DIFFERENT = 3
"""The exit status when something was shown that the baseline lacks."""
_LOCAL = "--follow", "--state", "--baseline", "--all", "--sensitivity"
_REMOTE = "--connect", "--above", "--stream", "--alerts", "--timeout", "--key", "--server-key"


def reports(text: str) -> list[str]:
    names = [each.strip() for each in text.split(",")]
    if not {*names} <= {*REPORTS}:
        raise argparse.ArgumentTypeError(f"must be one or more of {','.join(REPORTS)}")
    return names


def sensitivity(text: str) -> float:
    if not 0.1 <= float(text) <= 10:
        raise argparse.ArgumentTypeError("must be from 0.1 to 10")
    return float(text)


def add(new: NewCommand) -> None:
    parser = new("watch", watch, "show what is new in a log, or what a server is learning")
    add = parser.add_argument
    add("files", nargs="*", type=path, metavar="FILE", help="logs, or - for standard input")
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
    summary = "0.5 is quieter and 1.5 keener (default: 1)"
    add("--sensitivity", type=sensitivity, default=1.0, metavar="X", help=summary)
    add("--all", action="store_true", help="print every line, shown or not")
    add("--exec", metavar="COMMAND", help="run this for each alert, with it as JSON on stdin")
    add("--json", action="store_true", help="print one JSON object per line")
    add("--color", choices=("auto", "always", "never"), default="auto", help="default: auto")
    options.add_encoding(parser)

    add = parser.add_argument_group("without a FILE, a server's streams").add_argument
    add("--alerts", action="store_true", help="show the alerts of 'serve --alerts', not all lines")
    add("--above", type=float, default=-1, metavar="BITS", help="only lines of more bits a token")
    add("--stream", metavar="NAME", help="default: all")
    options.add_connection(parser)


def _given(args: Arguments, flags: tuple[str, ...]) -> list[str]:
    switches = {"--follow": args.follow, "--all": args.all, "--alerts": args.alerts}
    switches |= {"--baseline": args.baseline, "--only": args.only}
    return [each for each in flags if each in args.given or switches.get(each)]


def watch(args: Arguments) -> int:
    terminal = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    colour = args.color == "always" or (args.color == "auto" and terminal)
    if args.files:
        for flag in _given(args, _REMOTE):
            raise InputError(f"{flag} is for a server, so it cannot go with a FILE")
        return _watch_files(args, View(args.json, colour, len(args.files) > 1, args.exec))
    for flag in _given(args, _LOCAL):
        raise InputError(f"{flag} needs a FILE to watch, or - for standard input")
    if math.isnan(args.above):
        raise InputError("--above must be a number of bits")
    args.connect = options.endpoint(args)
    if args.alerts:
        options.no_effect(args, ["--above"], "with --alerts")
        watch_server.show_alerts(args, View(args.json, colour, args.stream is None, args.exec))
    else:
        for flag in _given(args, ("--only", "--exec")):
            raise InputError(f"{flag} needs a FILE to watch, - for standard input, or --alerts")
        watch_server.show_lines(args, colour)
    return 0


def _watch_files(args: Arguments, view: View) -> int:
    check_encoding(args.encoding)
    options.check_paths([*args.baseline, *args.files], [], [])
    for each in *args.baseline, *args.files:
        check_readable(each)

    from foreword.engine.logwatch import session

    settings = Settings(frozenset(args.only or REPORTS), args.sensitivity)
    files, state = [*dict.fromkeys(args.files)], args.state and Path(args.state)
    job = session.Job(files, args.baseline, args.follow, state, args.encoding, settings, args.all)
    shown = session.watch(job, view)
    return DIFFERENT if shown and args.baseline else 0
