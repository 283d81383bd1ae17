"""Flags that several commands share."""

import argparse
import logging
import math
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from foreword.engine.config.budget import parse_size, parse_tokens
from foreword.engine.config.loader import PRESETS, Flags, arpa_source, read_config
from foreword.engine.config.settings import (
    BYTES,
    CHANGEABLE,
    COUNTING,
    DEVICES,
    MAX_ORDER,
    Settings,
)
from foreword.engine.interrupts import Interrupts
from foreword.engine.text.reader import STDIN, Source
from foreword.protocol.api import DEFAULT_STREAM
from foreword.protocol.client import Client
from foreword.protocol.default_endpoint import default_endpoint
from foreword.protocol.errors import InputError
from foreword.workers.neural.settings import MODELS
from foreword.workers.pretrained.settings import model_name

if TYPE_CHECKING:
    from foreword.engine.evaluation.backends import Backend
    from foreword.engine.evaluation.inputs import HubTokenizer

MODEL = "a state directory, an ARPA file, or a file from 'convert'"

Parser = argparse.ArgumentParser
Arguments = argparse.Namespace


class NewCommand(Protocol):
    """A function that registers a subcommand and returns its parser."""

    def __call__(
        self, name: str, run: Callable[[Arguments], int | None], summary: str
    ) -> Parser: ...


def seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("must be a positive number of seconds")
    return float(text)


def amount(text: str) -> float:
    if not float(text) >= 0:
        raise argparse.ArgumentTypeError("must be a number of 0 or more")
    return float(text)


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def path(text: str) -> str:
    if not text:
        raise InputError("a file name is empty")
    return text


def same_file(read: str, other: str) -> bool:
    """Return whether two paths name the same file, where `-` is standard input."""
    try:
        return os.path.samestat(*(os.stat(0 if each == STDIN else each) for each in (read, other)))
    except OSError:
        return os.path.realpath(read) == os.path.realpath(other)


def check_paths(inputs: Sequence[str], outputs: Sequence[str], states: Sequence[str]) -> None:
    """Refuse now what would fail after a long run, or would destroy a file that is in use."""
    if inputs.count(STDIN) > 1:
        raise InputError("standard input can be read only once")
    stored = [str(each) for state in states for each in Path(state).glob("*-[0-9]*[0-9]")]
    for i, output in enumerate(outputs):
        if output == STDIN:
            raise InputError("output needs a file name: - is only for standard input")
        place = output if os.path.exists(output) else os.path.dirname(output) or "."
        if os.path.isdir(output) or not os.access(place, os.W_OK):
            raise InputError(f"{output}: cannot be written: it needs a name in a writable folder")
        if any(same_file(other, output) for other in [*inputs, *stored, *outputs[:i]]):
            raise InputError(f"{output}: refusing to overwrite a file that this run uses")


def no_effect(args: Arguments, flags: Sequence[str], why: str) -> None:
    """Warn that each of these flags has no effect, if it was given."""
    for flag in flags:
        if flag in args.given:
            logging.getLogger("foreword.flags").warning(f"{flag} has no effect {why}")


def add_model(parser: Parser) -> None:
    add = parser.add_argument_group(
        "model",
        "A stored model keeps its own, but for --memory, --half-life, --device and "
        "the flags that add or drop experts.",
    ).add_argument
    add_file = partial(add, type=path, metavar="FILE")
    summary = "split on whitespace, a sentence a line"
    add("--pretokenized", action="store_const", const=True, help=summary)
    summary = f"of {', '.join([*COUNTING, *MODELS])} and those of --config or of other packages"
    add("--experts", metavar="LIST", help=summary)
    add("--add-experts", metavar="LIST", help="besides the preset's, or a stored model's")
    add("--drop-experts", metavar="LIST", help="leave these out; a stored model loses them")
    summary = "add a frozen transformer, from a folder or downloaded from Hugging Face"
    add("--pretrained", metavar="NAME", help=summary)
    add("--preset", choices=PRESETS, help="default: balanced for words, else ids or bytes")
    add_file("--config", help="experts and their sizes, in TOML")
    summary = f"of kn, 1 to {MAX_ORDER} (default: {Settings.order} for words)"
    add("--order", type=int, metavar="N", help=summary)
    add_file("--vocab", help="know only the words in FILE; all others are <unk>")
    add_file("--tagger", help="CoNLL-U or word-and-tag text for the tagger")
    add_file("--arpa", help="add this n-gram model, fixed; sets --pretokenized")
    summary = "for counts and words, such as 64MB (default: none; for serve, a share of the RAM)"
    add("--memory", type=parse_size, metavar="SIZE", help=summary)
    summary = "counts halve in so many, such as 2M (default: none)"
    add("--half-life", type=parse_tokens, metavar="TOKENS", help=summary)
    add("--seed", type=int, metavar="N", help=f"default: {Settings.seed}")
    add("--device", choices=DEVICES, default="auto", help="of the neural experts (default: auto)")


def add_alphabet(parser: Parser) -> None:
    """Add the flags that make a model one of token ids, and not of words."""
    add = parser.add_argument_group("token ids").add_mutually_exclusive_group().add_argument
    add("--bytes", action="store_true", help="each byte is a token, so any file is read exactly")
    summary = "the ids of this Hugging Face tokenizer, or of one in a folder or a file"
    add("--tokenizer", type=path, metavar="NAME", help=summary)
    add("--vocab-size", type=count, metavar="N", help="the ids from 0 to N - 1")


def _names(listed: str | None) -> tuple[str, ...]:
    return () if listed is None else tuple(name.strip() for name in listed.split(","))


@cache
def tokenizer(name: str) -> "HubTokenizer":
    from foreword.engine.evaluation.inputs import HubTokenizer

    return HubTokenizer(name)


def model_flags(args: Arguments) -> Flags:
    given = {name: getattr(args, name) for name in ("pretokenized", "order", "seed", *CHANGEABLE)}
    if "vocab_size" in args:
        given["vocab_size"] = BYTES if args.bytes else args.vocab_size
        given |= tokenizer(args.tokenizer).settings if args.tokenizer else {}
    if args.experts is not None:
        given["experts"] = _names(args.experts)
    vocabulary = Source(args.vocab, args.encoding) if args.vocab else None
    tagger = Source(args.tagger, args.encoding) if args.tagger else None
    for source in filter(None, (vocabulary, tagger)):
        source.check()
    arpa = arpa_source(args.arpa, args.encoding) if args.arpa else None
    given = {name: value for name, value in given.items() if value is not None}
    config = read_config(Source(args.config)) if args.config else {}
    experts = given.get("experts", config.get("experts"))
    pretrained = None if args.pretrained is None else model_name(args.pretrained)
    add, drop = _names(args.add_experts), _names(args.drop_experts)
    flags = Flags(given, vocabulary, args.preset, config, tagger, arpa, pretrained, add, drop)
    experts = experts and [*experts, *flags.gained]
    if experts and {*experts} <= {*COUNTING}:
        unused = ["--preset", "--device"] if args.device == "cuda" else ["--preset"]
        no_effect(args, unused, "without a neural expert")
    if experts and "kn" not in experts:
        no_effect(args, ["--order"], "without the expert 'kn'")
    return flags


def add_mask(parser: Parser, stored: bool = False) -> None:
    """Add `--mask`, and if the command keeps masks in a state, the flag that removes them."""
    summary = "read each match, such as a timestamp, as one token; may be repeated"
    parser.add_argument("--mask", action="append", default=[], metavar="REGEX", help=summary)
    if stored:
        summary = "give up the masks that the state has, and keep only those of --mask"
        parser.add_argument("--drop-masks", action="store_true", help=summary)


def add_tagged(parser: Parser) -> None:
    summary = "the text is CoNLL-U, or a word and its tag on each line"
    parser.add_argument("--tagged", action="store_true", help=summary)


def add_encoding(parser: Parser) -> None:
    parser.add_argument(
        "--encoding", default="utf-8", metavar="NAME", help="of files (default: utf-8)"
    )


def add_stream(parser: Parser) -> None:
    parser.add_argument(
        "--stream", default=DEFAULT_STREAM, metavar="NAME", help="default: %(default)s"
    )


def add_connection(
    parser: Parser,
    default: str = "your own server's",
    timeout: float = 10,
    sockets: str = "--bind",
) -> None:
    add = parser.add_argument_group("server").add_argument
    add("--connect", metavar="ENDPOINT", help=f"its {sockets} endpoint (default: {default})")
    summary = "give up after this much silence (default: %(default)s)"
    add("--timeout", type=seconds, default=timeout, metavar="SECONDS", help=summary)
    add("--key", type=path, metavar="FILE", help="this client's .key_secret")
    add("--server-key", type=path, metavar="FILE", help="the server's .key")


def target(
    args: Arguments, flags: Flags, save: Path | None
) -> Callable[[Interrupts, ExitStack], "Backend"]:
    """Return a function that opens the backend for `replay`: a server or a local model."""
    from foreword.engine.evaluation.backends import LocalModel, RemoteModel

    if args.connect is not None:
        return partial(RemoteModel, client(args), args.connect, flags, args.stream)
    load = Path(args.load) if args.load else None
    scoring = {"frozen": args.frozen, "spelling": args.spelling}
    flags = flags.masking(args.mask, args.drop_masks)
    return partial(LocalModel, flags, args.device, load, save, args.stream, **scoring)


def endpoint(args: Arguments) -> str:
    """Return `--connect`, or else the endpoint of this user's own server."""
    return default_endpoint() if args.connect is None else str(args.connect)


def client(args: Arguments, patient: bool = False) -> Client:
    """Return a client for the flags. If it is `patient`, it has no timeout."""
    masks, timeout = getattr(args, "mask", ()), None if patient else args.timeout
    return Client(
        args.connect, timeout=timeout, key=args.key, server_key=args.server_key, masks=masks
    )
