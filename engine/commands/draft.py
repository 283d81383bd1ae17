"""`foreword draft`: what a `Drafter` would gain on recorded requests."""

import argparse
import json
import math

from foreword.engine.commands import options
from foreword.engine.commands.options import Arguments, NewCommand, amount, count, path
from foreword.engine.text.reader import Source, check_readable
from foreword.protocol.errors import InputError

_SUMMARY = """\
{speedup:.2f} times as fast, if each drafted token adds {cost:g} to the time of a step
requests: {requests:,}, with {tokens:,} tokens of answers
a step: {drafted_per_step:.2f} tokens drafted, {accepted:.0%} of them accepted, \
{tokens_per_step:.2f} gained
the drafter's own time, not counted above: {us_per_step:.0f} microseconds a step"""


def cost(text: str) -> float:
    if (number := amount(text)) == math.inf:
        raise argparse.ArgumentTypeError("must be finite")
    return number


def add(new: NewCommand) -> None:
    parser = new("draft", draft, "estimate what drafting would gain on a large model's requests")
    add = parser.add_argument
    summary = "JSON lines with 'prompt' and 'response', or with chat 'messages'"
    add("files", nargs="+", type=path, metavar="LOG", help=summary)
    summary = "the large model's: a name on Hugging Face, a folder or a tokenizer.json"
    add("--tokenizer", required=True, metavar="NAME", help=summary)
    summary = "what each drafted token adds to a step of 1 (default: %(default)s)"
    add("--cost", type=cost, default=0.05, help=summary)
    add("--most", type=count, default=16, metavar="N", help="longest draft (default: %(default)s)")
    add("--json", action="store_true")
    options.add_encoding(parser)


def draft(args: Arguments) -> None:
    options.check_paths(args.files, [], [])
    for each in args.files:
        check_readable(each)

    from foreword.engine.drafting.drafter import Drafter
    from foreword.engine.drafting.recorded import Estimate, requests
    from foreword.engine.evaluation.inputs import HubTokenizer
    from foreword.engine.progress import Bar

    tokenizer = HubTokenizer(args.tokenizer)
    found = (r for each in args.files for r in requests(Source(each, args.encoding), tokenizer.ids))
    with Drafter(tokenizer.settings["vocab_size"]) as drafter:
        estimate = Estimate(drafter, args.most, args.cost)
        for request in Bar(found, leave=False, disable=None, unit=" requests"):
            estimate.add(*request)
    if not estimate.tokens:
        raise InputError("there is nothing to draft: no request has an answer")
    figures = estimate.figures()
    print(json.dumps(figures) if args.json else _SUMMARY.format(cost=args.cost, **figures))
