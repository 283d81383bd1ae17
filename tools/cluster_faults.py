"""Kills a cluster's servers and Ray's nodes at random, under load, and then checks every token.

Each line has a word of its own. At the end, every server's count table must have each of those
exactly once. It exits with 1 if one does not.
"""

import argparse
import os
import random
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from foreword import Client
from foreword.engine.core.checkpoint import open_for_predictions
from foreword.engine.storage.directory import read_state
from foreword.engine.storage.servers import folder_of
from tools.support.ray_nodes import NODE, ray_nodes
from tools.support.server import Server

LINES, WORDS = 10, 12  # In a feed, and in a line with its end.


def load(endpoint: str, stream: int, over: threading.Event) -> int:
    """Feed one stream until it is `over`, and return how many lines were acknowledged."""
    lines, draw = 0, random.Random(stream)
    with Client(endpoint, timeout=None) as client:
        while not over.wait(0.1):
            text = "".join(
                f"{stream}-{line} {' '.join(f'w{draw.randrange(50)}' for _ in range(WORDS - 2))}\n"
                for line in range(lines, lines + LINES)
            )
            lines += LINES
            position = client.feed(text, stream=f"s{stream}")["position"]
            assert position == WORDS * lines, f"s{stream} is at {position}, not {WORDS * lines}"
    return lines


def wait_for_all(client: Client) -> None:
    while any(each["state"] != "ready" for each in client.stats()["servers"].values()):
        time.sleep(0.3)


def faults_in(folder: Path, lines: list[int]) -> int:
    """Return how many lines one server's own files do not hold exactly once."""
    learner = open_for_predictions(read_state(folder, whole=False))
    words = [f"{stream}-{line}" for stream, count in enumerate(lines) for line in range(count)]
    counts = learner.engine.word_counts()[ids := learner.engine.alphabet.ids(words)]
    extra = abs(learner.totals.tokens - WORDS * sum(lines))
    return int(((counts != 1) | (ids == 0)).sum()) + extra


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--servers", type=int, default=3)
    parser.add_argument("--nodes", type=int, default=3, help="besides Ray's head")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--experts", default="kn,cache,fofe")
    args = parser.parse_args()
    draw, over, nodes_killed = random.Random(args.seed), threading.Event(), 0
    flags = "--pretokenized", "--preset", "fast", "--experts", args.experts, "--device", "cpu"
    with ray_nodes(args.nodes) as ray, tempfile.TemporaryDirectory() as folder:
        place = "--servers", str(args.servers), "--ray", ray.address, "--snapshot-every", "20000"
        with (
            Server(state := Path(folder, "state"), *place, *flags) as cluster,
            Client(endpoint := cluster.endpoints["bind"], timeout=None) as client,
            ThreadPoolExecutor(2 * args.servers) as threads,
        ):
            loads = [threads.submit(load, endpoint, n, over) for n in range(2 * args.servers)]
            try:
                for kill in range(args.kills):
                    time.sleep(draw.uniform(0.2, 2))
                    if kill % 4 == 1:
                        nodes = sorted(ray.worker_nodes, key=lambda each: each.node_manager_port)
                        ray.remove_node(draw.choice(nodes), allow_graceful=False)
                        ray.add_node(wait=False, **NODE)
                        nodes_killed += 1
                    else:
                        while not (pids := _running(client)):
                            time.sleep(0.3)
                        with suppress(ProcessLookupError):
                            os.kill(draw.choice(pids), signal.SIGKILL)
                    if draw.random() < 0.5:  # Or the next kill comes during the recovery.
                        wait_for_all(client)
            finally:
                over.set()
            lines = [each.result() for each in loads]
            wait_for_all(client)
            stats, status = client.stats(), cluster.stop()
        faults = [faults_in(folder_of(state, n + 1), lines) for n in range(args.servers)]
    restarts = sum(each["restarts"] for each in stats["servers"].values())
    print(
        f"{args.kills} kills, {nodes_killed} of them of nodes; servers restarted {restarts} times"
    )
    print(f"acknowledged {WORDS * sum(lines):,} tokens; the cluster has {stats['tokens']:,}")
    print(f"lost or doubled, by server: {faults}")
    sys.exit(bool(status or any(faults) or stats["tokens"] != WORDS * sum(lines)))


def _running(client: Client) -> list[int]:
    return [each["pid"] for each in client.stats()["servers"].values() if each["state"] != "down"]


if __name__ == "__main__":
    main()
