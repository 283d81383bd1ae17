"""The commands that make requests of a server: `send`, `predict`, `score`, `stats` and more."""

import itertools
import json
import logging
import math
import select
import sys
import time
from typing import Any

from foreword.engine.commands import options
from foreword.engine.commands.options import Arguments, NewCommand, count, path
from foreword.engine.evaluation.perplexity import perplexity
from foreword.engine.text.reader import STDIN, Source, printable
from foreword.protocol.client import Client
from foreword.protocol.errors import ForewordError, Refused
from foreword.protocol.lines import pieces, whole_lines

_PASSING = "disk_full", "too_many_streams", "unavailable"
"""The codes of the refusals that may be temporary, and so are worth a retry."""

log = logging.getLogger("foreword")


def add(new: NewCommand) -> None:
    send_ = new("send", send, "have a server learn lines, as they come")
    send_.add_argument(
        "files", nargs="*", type=path, metavar="FILE", help="default: standard input"
    )
    predict_ = new("predict", predict, "show the likeliest next tokens")
    predict_.add_argument("text", nargs="*", metavar="TEXT", help="the start of a line")
    predict_.add_argument("-k", type=count, default=10, metavar="N", help="how many (default: 10)")
    score_ = new("score", score, "show each token's surprise, without learning it")
    score_.add_argument("text", nargs="*", metavar="TEXT", help="default: standard input")
    for parser in send_, predict_, score_:
        options.add_stream(parser)
        options.add_mask(parser)
    for parser in send_, score_:
        options.add_encoding(parser)
    stats_ = new("stats", stats, "show a server's counts and its workers")
    snapshot_ = new("snapshot", snapshot, "have a server write a snapshot now")
    close_ = new("close", close, "end a stream's last line, and have a server forget its context")
    options.add_stream(close_)
    for parser in send_, predict_, score_, stats_, snapshot_, close_:
        parser.add_argument("--json", action="store_true", help="print one JSON object")
        options.add_connection(parser)


def send(args: Arguments) -> None:
    names = args.files or [STDIN]
    sources = [Source(name, args.encoding, may_be_empty=True, lenient=True) for name in names]
    for source in sources:
        source.check()
    lines = size = reported = 0

    def replaced() -> int:
        return sum(source.replaced for source in sources)

    def report_replaced() -> None:
        nonlocal reported
        reported = replaced()
        encoding = args.encoding.upper()
        log.warning(f"bytes replaced with U+FFFD, as not valid {encoding}: {reported:,}")

    with options.client(args) as client:
        client.stats()  # Or a wrong endpoint would show only when the first line came.
    # What has been read from a pipe cannot be sent another time.
    patient = "--timeout" not in args.given and any(each.size is None for each in sources)
    with options.client(args, patient) as client:
        try:
            for source in sources:
                # A piece at a time, so that the count is exact. The server works on meanwhile.
                for text in itertools.chain.from_iterable(map(pieces, whole_lines(source))):
                    _feed(client, text, args.stream, patient)
                    lines, size = lines + text.count("\n"), size + len(text.encode())
                    if replaced() > 10 * reported:  # The input may never end.
                        report_replaced()
        except ForewordError as error:
            raise ForewordError(f"{error} (lines acknowledged before this: {lines:,})") from None
        except KeyboardInterrupt:
            log.warning(f"interrupted (lines acknowledged before this: {lines:,})")
            raise
        finally:
            if replaced() > reported:
                report_replaced()
    if args.json:
        result = {"stream": args.stream, "lines": lines, "bytes": size}
        print(json.dumps(result | ({"replaced": reported} if reported else {})))


def _feed(client: Client, text: str, stream: str, patient: bool) -> None:
    """Feed one piece of text. If `patient`, retry temporary refusals until the input ends."""
    for attempt in itertools.count():
        try:
            client.feed(text, stream=stream)
            return
        except Refused as error:
            if not (patient and error.code in _PASSING) or _input_has_ended():
                raise
            if not attempt:
                log.warning(f"{error}; trying again until the server takes the text")
            time.sleep(1)


def _input_has_ended() -> bool:
    """Return whether standard input is a pipe whose writer has finished."""
    (poller := select.poll()).register(0, select.POLLHUP)
    return bool(poller.poll(0))


def close(args: Arguments) -> None:
    with options.client(args) as client:
        reply = client.close_stream(args.stream)
    if args.json:
        print(json.dumps(reply))


def predict(args: Arguments) -> None:
    with options.client(args) as client:
        reply = client.predict(" ".join(args.text), stream=args.stream, k=args.k)
    if args.json:
        return print(json.dumps(reply))
    for each in reply["predictions"]:
        print(f"{each['probability']:6.1%}  {_visible(each['token'])}")


def score(args: Arguments) -> None:
    """Print each token's surprise as it comes, so that any input takes the same memory."""
    line = " ".join(args.text or ()).removesuffix("\n") + "\n"
    blocks = [line] if args.text else Source(STDIN, args.encoding)
    tokens, size, nats, cursor = 0, 0, 0.0, None
    with options.client(args) as client:
        for text in whole_lines(blocks):
            reply = client.score(text, stream=args.stream, more=True, cursor=cursor)
            scores, cursor = reply["scores"], reply["cursor"]
            for token, logprob, unknown in zip(
                scores["tokens"], scores["logprobs"], scores["unknown"], strict=True
            ):
                if args.json:
                    entry = json.dumps({"token": token, "logprob": logprob, "unknown": unknown})
                    sys.stdout.write((", " if tokens else '{"scores": [') + entry)
                else:
                    note = "  (new)" if unknown else ""
                    print(f"{-logprob / math.log(2):6.2f}  {_visible(token)}{note}")
                tokens, nats = tokens + 1, nats - logprob
            size += scores["bytes"]
    bits, mean = nats / math.log(2), perplexity(nats / tokens)
    if args.json:
        figures = {"tokens": tokens, "bytes": size, "logprob": -nats, "perplexity": mean}
        figures |= {"bits_per_word": bits / tokens, "bits_per_byte": bits / size}
        print("], " + json.dumps(figures)[1:])
    else:
        print(f"\n{bits:,.2f} bits in {tokens:,} tokens, perplexity {mean:.5g}")


def stats(args: Arguments) -> None:
    with options.client(args) as client:
        reply = client.stats()
    print(json.dumps(reply) if args.json else "\n".join(_outline(reply)))


def snapshot(args: Arguments) -> None:
    with options.client(args) as client:
        reply = client.snapshot()
    if args.json:
        return print(json.dumps(reply))
    print(f"snapshot {reply['snapshot']} holds {reply['tokens']:,} tokens")


def _visible(token: str | int) -> str:
    token = str(token)
    return printable(token.strip(" ")) or repr(token)


def _outline(tree: dict[str, Any], depth: int = 0) -> list[str]:
    lines = []
    for key, value in tree.items():
        label = "  " * depth + printable(key)
        if isinstance(value, dict):
            lines += [label, *_outline(value, depth + 1)] if value else []
        elif isinstance(value, list):
            lines.append(f"{label:<22}{printable(','.join(map(str, value)))}")
        elif value is not None:
            text = f"{value:.3f}" if isinstance(value, float) else str(value)
            lines.append(f"{label:<22}{printable(text)}")
    return lines
