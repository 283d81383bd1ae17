"""The commands that bring predictive text to other programs: `suggest` and `lsp`."""

import json
import logging
import os
import signal
import sys
from functools import partial
from typing import BinaryIO

from foreword.engine.commands import options, predictor_options
from foreword.engine.commands.options import Arguments, NewCommand
from foreword.engine.text.reader import printable
from foreword.protocol.api import MAX_K
from foreword.protocol.errors import InputError

log = logging.getLogger("foreword")


def add(new: NewCommand) -> None:
    parser = new("suggest", suggest, "suggest words for a text, or answer JSON lines")
    add = parser.add_argument
    summary = "what is before the cursor; without it, requests are read from standard input"
    add("text", nargs="*", metavar="TEXT", help=summary)
    add("-k", type=options.count, default=3, metavar="N", help="how many (default: %(default)s)")
    add("--json", action="store_true", help="print the suggestions for TEXT as JSON")
    predictor_options.add(parser)

    parser = new("lsp", lsp, "complete prose in an editor, as a language server")
    parser.add_argument("--stdio", action="store_true", help="ignored: it always uses stdio")
    predictor_options.add(parser)


def suggest(args: Arguments) -> None:
    if args.k > MAX_K:
        raise InputError(f"-k must be from 1 to {MAX_K}")
    if args.text:
        _print_suggestions(args)
    else:
        _answer_lines(args)


def _print_suggestions(args: Arguments) -> None:
    from foreword.engine.editors.json_lines import suggestions

    with predictor_options.open_predictor(args) as predictor:
        found = suggestions(predictor, " ".join(args.text), args.k)
    if args.json:
        return print(json.dumps({"ok": True, "suggestions": found}))
    for each in found:
        print(f"{each['probability']:6.1%}  {printable(each['text'])}")
    if not found:
        log.info("no word is known that starts so")


def _answer_lines(args: Arguments) -> None:
    from foreword.engine.editors.json_lines import serve

    requests, replies = _take_stdio('requests such as {"text": "see you tomo"}, one a line')
    with predictor_options.open_predictor(args) as predictor:
        serve(predictor, requests, replies, args.k)


def lsp(args: Arguments) -> int:
    requests, replies = _take_stdio("an editor to speak the Language Server Protocol")
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Or Ctrl-C waits for the thread that reads.
    logging.getLogger("pygls").setLevel(logging.ERROR)  # It warns of each late cancellation.
    from foreword.engine.editors.lsp import ProseServer
    from foreword.engine.editors.saved_table import SavedTable

    table = SavedTable(predictor_options.state_folder(args), args.profile)
    server = ProseServer(partial(predictor_options.open_predictor, args), table)
    return server.serve(requests, replies)


def _take_stdio(awaited: str) -> tuple[BinaryIO, BinaryIO]:
    """Return standard input and output. From now on, what a library prints goes to stderr."""
    if sys.stdin is None:
        raise InputError("standard input is closed")
    if sys.stdin.isatty():
        log.info(f"waiting for {awaited}; Ctrl-D ends")
    output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    return sys.stdin.buffer, output
