"""Kill a loaded server's coordinator and workers at random, then compare with an undisturbed one.

Exits with 0 if no acknowledged token was lost or counted twice and every score is the same.
"""

import argparse
import random
import sys
import tempfile
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count, cycle, islice, takewhile
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import psutil

from foreword import Client, ForewordError
from foreword.protocol.api import Reply
from foreword.protocol.connection import Connection
from tools.support.server import Server

STREAMS, WINDOW, PATIENCE = 20, 16, 120
TEXT = "\n".join(topics.values())


def requests(seed: int) -> Iterator[dict[str, Any]]:
    """For ever: text cut in the middle of words, lists of tokens, and closes."""
    rng, text = random.Random(seed), cycle(TEXT)
    for seq in count(1):
        request = {"stream": f"s{rng.randrange(STREAMS)}", "producer": "load", "seq": seq}
        piece, kind = "".join(islice(text, rng.randrange(1, 600))), rng.random()
        content = {"tokens": piece.split()} if kind < 0.1 else {"text": piece}
        yield request | (
            {"op": "close"} if kind > 0.98 else content | {"op": "feed", "scores": True}
        )


def load(endpoint: str, feeds: Iterator[dict[str, Any]]) -> list[Reply]:
    """An acknowledged request that was lost would make the next one `out_of_order`, and raise."""
    replies, waiting = [], deque[Future[Reply]]()
    with closing(Connection(endpoint, PATIENCE)) as connection:
        for request in feeds:
            waiting.append(connection.send(**request))
            if len(waiting) == WINDOW:
                replies.append(waiting.popleft().result())
        return replies + [each.result() for each in waiting]


def outcome(endpoint: str) -> dict[str, Any]:
    with Client(endpoint, timeout=PATIENCE) as client:
        client.snapshot()  # This waits for every worker to be level.
        stats = client.stats()
        return {
            key: stats[key] for key in ("tokens", "bytes", "records", "vocabulary", "streams")
        } | {f"stream s{i}": client.score(TEXT[:300], stream=f"s{i}") for i in range(STREAMS)}


def within(seconds: float, condition: Callable[[], object]) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.001)
    return True


def strike(server: Server, victim: str, moment: str, rng: random.Random) -> str:
    """Kill one process. Returns what it was doing, which may not be what was aimed for."""

    def unfinished() -> list[Path]:
        return list(server.state.glob("snapshot-*.unfinished"))

    if moment == "starting":
        server.stop() if rng.random() < 0.3 else server.kill()
        server.launch()
        time.sleep(rng.uniform(0.2, 2.5))
    else:
        time.sleep(rng.uniform(0, 2))
    with closing(Connection(server.endpoints["bind"], PATIENCE)) as connection:
        if moment == "snapshotting":
            connection.send("snapshot")
            if victim == "coordinator" and within(5, unfinished):
                time.sleep(rng.uniform(0, 0.01))
            elif victim == "worker":
                time.sleep(rng.uniform(0, 0.04))
        if victim == "coordinator":
            if server.process.poll() is not None:
                raise RuntimeError(f"the server exited by itself:\n{server.notices()}")
            server.kill()
            moment = (
                "writing a snapshot" if unfinished() else moment.replace("snapshotting", "learning")
            )
            server.start()
            return moment
        workers = psutil.Process(server.process.pid).children
        if not within(PATIENCE, workers):
            raise RuntimeError("no worker came back")
        with suppress(psutil.NoSuchProcess, IndexError):
            rng.choice(workers()).kill()
        connection.send("predict", text="the", stream="s0").result()
        return moment.replace("snapshotting", "asked for a snapshot")


def rows(reply: Reply) -> Iterator[tuple[Any, ...]]:
    scores = reply["scores"]
    return zip(scores["tokens"], scores["logprobs"], *scores["experts"].values(), strict=True)


def differences(disturbed: list[Reply], calm: list[Reply], seen: Counter[str]) -> Iterator[str]:
    for seq, (got, expected) in enumerate(zip(disturbed, calm, strict=True), 1):
        if got["duplicate"]:
            seen["resends recognised"] += 1
            continue
        if got["position"] != expected["position"]:
            yield f"request {seq}: the stream has another length"
        elif "scores" in got:
            for t, (row, truth) in enumerate(zip(rows(got), rows(expected), strict=True)):
                seen["tokens scored without a worker" if None in row else "tokens compared"] += 1
                if None not in row and row != truth:
                    yield f"request {seq}: token {t} has another score"


def run(kills: int, seed: int, folder: Path) -> int:
    rng, seen, over = random.Random(seed), Counter[str](), threading.Event()
    flags = "--snapshot-every", "5000", "--device", "cpu"
    with ThreadPoolExecutor(1) as pool, Server(folder / "disturbed", *flags) as server:
        feeds = takewhile(lambda _: not over.is_set(), requests(seed))
        loading = pool.submit(load, server.endpoints["bind"], feeds)
        # Every six kills cover each kind, in a random order.
        kinds = [(v, m) for v in ("coordinator", "worker") for m in ("learning", "snapshotting")]
        kinds += [("coordinator", "learning"), ("coordinator", "starting")]
        try:
            for victim, moment in islice(
                (each for _ in count() for each in rng.sample(kinds, 6)), kills
            ):
                seen[f"{victim} killed while {strike(server, victim, moment, rng)}"] += 1
                if loading.done():
                    break
            time.sleep(1)
        finally:
            over.set()
        disturbed, ended = loading.result(), outcome(server.endpoints["bind"])
    with Server(folder / "calm", "--device", "cpu") as server:
        calm = load(server.endpoints["bind"], islice(requests(seed), len(disturbed)))
        expected = outcome(server.endpoints["bind"])

    faults = list(differences(disturbed, calm, seen))
    faults += [f"at the end, {key} differs" for key in expected if ended[key] != expected[key]]
    faults += ["no score could be compared"] * (not seen["tokens compared"])
    seen.update(
        {"requests": len(calm), "tokens held": ended["tokens"], "tokens sent": expected["tokens"]}
    )
    for name, number in sorted(seen.items()):
        print(f"{number:>12,}  {name}")
    print(
        *faults[:10],
        f"FAILED: {len(faults):,} differences" if faults else "no differences",
        sep="\n",
    )
    return int(bool(faults))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200, help="default: %(default)s")
    parser.add_argument(
        "--seed", type=int, default=0, help="of the text and the plan, not the timing"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        try:
            return run(args.kills, args.seed, Path(folder))
        except (ForewordError, RuntimeError) as error:
            print(f"FAILED: {error}")
            return 1


if __name__ == "__main__":
    sys.exit(main())
