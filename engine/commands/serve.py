"""`foreword serve` and `cluster`, and the commands that go with them: `worker` and `keygen`."""

import argparse
import json
import logging
import os
import signal
from pathlib import Path
from typing import TYPE_CHECKING

from foreword.engine.commands import options
from foreword.engine.commands.options import Arguments, NewCommand, count, path, seconds
from foreword.engine.config.settings import DEVICES
from foreword.engine.server.access import Access
from foreword.engine.text.reader import printable
from foreword.protocol import keys
from foreword.protocol.default_endpoint import default_endpoint
from foreword.protocol.sockets import split_endpoint
from foreword.workers import ONE_THREAD

if TYPE_CHECKING:
    from foreword.engine.server.serve import Options

METRICS = "127.0.0.1:9370"
_BESIDE = object()


def add(new: NewCommand) -> None:
    parser = new("serve", serve, "learn from many streams and answer requests")
    _add_server_flags(parser, workers=True)

    parser = new("cluster", cluster, "serve one model from several servers, on Ray")
    parser.add_argument("--servers", required=True, type=count, metavar="N")
    parser.add_argument(
        "--ray", metavar="ADDRESS", help="a Ray cluster, or 'auto' (default: start one here)"
    )
    _add_server_flags(parser, workers=False)

    parser = new("worker", worker, "run a neural expert for a server on another machine")
    parser.add_argument(
        "--expert", metavar="NAME", default="", help="default: the first that is free"
    )
    parser.add_argument("--device", choices=DEVICES, default="auto", help="default: auto")
    parser.add_argument(
        "--ray",
        nargs="?",
        const="auto",
        metavar="ADDRESS",
        help="have this Ray cluster run a worker for each expert",
    )
    options.add_connection(parser, timeout=120, sockets="--workers or --bind")

    parser = new("keygen", keygen, "make a CURVE key pair, NAME.key and NAME.key_secret")
    parser.add_argument("name", metavar="NAME", help="such as keys/server")
    parser.add_argument("--json", action="store_true")


def _add_server_flags(parser: argparse.ArgumentParser, workers: bool) -> None:
    parser.add_argument(
        "--state", required=True, type=path, metavar="DIR", help="created if need be"
    )
    options.add_mask(parser, stored=True)
    options.add_encoding(parser)
    options.add_model(parser)
    options.add_alphabet(parser)

    default = "(default: %(default)s)"
    about = "tcp://HOST:PORT or ipc://PATH; port * is any free one."
    add = parser.add_argument_group("sockets", about).add_argument
    add("--bind", metavar="ENDPOINT", help="requests (default: a socket that only you can reach)")
    add("--text", metavar="ENDPOINT", help="raw UTF-8 from PUSH sockets (default: none)")
    add(
        "--text-framing",
        choices=("stream", "message"),
        default="stream",
        help="message: each frame is a line",
    )
    add("--events", metavar="ENDPOINT", help="each token's surprise (default: beside --bind)")
    summary = "watch each stream as a log, for 'watch --alerts' (default place: beside --bind)"
    add("--alerts", nargs="?", const=_BESIDE, metavar="ENDPOINT", help=summary)
    if workers:
        add("--workers", metavar="ENDPOINT", help="let 'foreword worker' join (default: none)")
    add(
        "--metrics",
        nargs="?",
        const=METRICS,
        metavar="[HOST:]PORT",
        help=f"offer Prometheus metrics over HTTP, by default at {METRICS}",
    )

    about = "Beyond loopback, give keys or --insecure. Over TCP, profiles need keys."
    add = parser.add_argument_group("access", about).add_argument
    add("--key", type=path, metavar="FILE", help="the server's .key_secret")
    add(
        "--allow",
        action="append",
        type=path,
        default=[],
        metavar="PATH",
        help="a client's .key, or a folder of them",
    )
    add("--insecure", action="store_true", help="let anyone who can reach a socket use it")

    add = parser.add_argument_group("limits").add_argument
    add("--max-streams", type=count, default=10_000, metavar="N", help=f"open at once {default}")
    add(
        "--idle-timeout",
        type=seconds,
        default=3600,
        metavar="SECONDS",
        help=f"then a stream is closed {default}",
    )
    add(
        "--worker-timeout",
        type=seconds,
        default=10,
        metavar="SECONDS",
        help=f"then a silent worker is replaced {default}",
    )
    add("--snapshot-every", type=count, default=100_000, metavar="TOKENS", help=default)


def _beside(bind: str, name: str) -> str:
    """Return an endpoint on a free port of the same host, or at a path with the name added."""
    host = split_endpoint(bind)["host"]
    return f"tcp://{host}:*" if host else f"{bind}.{name}"


def _server_options(args: Arguments, workers: str | None) -> "Options":
    args.bind = default_endpoint() if args.bind is None else args.bind
    events = _beside(args.bind, "events") if args.events is None else args.events
    alerts = _beside(args.bind, "alerts") if args.alerts is _BESIDE else args.alerts
    access = Access(args.key, args.allow, args.insecure)
    flags = options.model_flags(args).masking(args.mask, args.drop_masks)
    if args.text is None:
        options.no_effect(args, ["--text-framing"], "without --text")
    if not (args.vocab or args.tagger or args.arpa):
        options.no_effect(args, ["--encoding"], "without --vocab, --tagger or --arpa")
    if args.insecure and args.key:
        logging.getLogger("foreword").warning("--insecure has no effect with --key")
    endpoints = args.bind, args.text, events, alerts, workers
    access.check([each for each in endpoints if each is not None])

    from foreword.engine.server.front import Sockets
    from foreword.engine.server.open_streams import Policy
    from foreword.engine.server.serve import Options

    by_message = args.text_framing == "message"
    return Options(
        state=Path(args.state),
        sockets=Sockets(args.bind, events, alerts, args.text, args.metrics, by_message, access),
        flags=flags,
        device=args.device,
        policy=Policy(args.max_streams, args.idle_timeout),
        worker_timeout=args.worker_timeout,
        snapshot_every=args.snapshot_every,
    )


def _announce(endpoints: dict[str, str]) -> None:
    print("ready", *(f"{name}={printable(at)}" for name, at in endpoints.items()), flush=True)


def serve(args: Arguments) -> None:
    chosen = _server_options(args, args.workers)

    from foreword.engine.server.serve import serve

    serve(chosen, args.workers, _announce)


def cluster(args: Arguments) -> None:
    chosen = _server_options(args, None)

    from foreword.engine.cluster.launch import run_cluster

    run_cluster(chosen, args.servers, args.ray, _announce)


def worker(args: Arguments) -> None:
    split_endpoint(endpoint := options.endpoint(args))
    pair = keys.client_keys(args.key, args.server_key)
    tell = logging.getLogger("foreword").info
    if args.ray is not None:
        from foreword.workers.ray_launcher import run_on_ray

        return run_on_ray(args.ray, endpoint, pair, args.expert, args.device, args.timeout, tell)
    os.environ.update(ONE_THREAD)
    # Die at once on Ctrl-C: a worker has nothing to save, and kernels swallow exceptions.
    signal.signal(signal.SIGINT, signal.SIG_DFL)

    from foreword.workers.devices.select import choose_device
    from foreword.workers.loop import join

    if reason := choose_device(args.device)[1]:
        tell(f"no GPU is used: {reason}")
    join(endpoint, pair, args.expert, args.device, args.timeout, tell)


def keygen(args: Arguments) -> None:
    public, secret = keys.generate(args.name)
    if args.json:
        print(json.dumps({"public": public, "secret": secret}))
    else:
        print(f"{printable(public)}: public, to hand out\n{printable(secret)}: secret, to keep")
