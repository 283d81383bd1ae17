"""The server with many streams, beside itself with one and beside replay, on the same text.

Every row starts from a copy of STATE, which `replay --save` wrote, and learns TEXT. The clients run
on the same machine. A feed's time ends when the workers have finished with it.
"""

import argparse
import asyncio
import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from itertools import cycle
from pathlib import Path

import psutil

from foreword import AsyncClient, ForewordError
from foreword.engine.text.reader import Source
from tools.support.server import ENVIRONMENT, FOREWORD, Server

PREDICTIONS = 20
"""A second."""


class Bench:
    def __init__(self, state: Path, text: str, streams: int) -> None:
        self._state, self._text, self.streams = state, text, streams
        self._lines = [line + "\n" for line in "".join(Source(text)).split("\n")[:-1]]
        self._tokens = 0

    def served(
        self, scenario: Callable[[Server, AsyncClient], Awaitable[list[float]]]
    ) -> list[float]:
        async def run(server: Server) -> list[float]:
            async with AsyncClient(server.endpoints["bind"]) as client:
                return await scenario(server, client)

        with tempfile.TemporaryDirectory() as folder:
            copy = shutil.copytree(self._state, Path(folder, "state"))
            with Server(
                copy, "--bind", "tcp://127.0.0.1:*", "--max-streams", str(10 * self.streams)
            ) as server:
                return asyncio.run(run(server))

    def replay(self) -> float:
        command = [*FOREWORD, "replay", "--json", "--load", str(self._state), self._text]
        figures = json.loads(subprocess.check_output(command, env=ENVIRONMENT))
        self._tokens = figures["tokens"]
        return float(figures["tokens_per_second"])

    def throughput(self, streams: int) -> float:
        """One stream sends its text in the largest pieces. Of many, each sends a line at a time."""

        async def send(client: AsyncClient, stream: int) -> None:
            for text in self._lines[stream::streams] if streams > 1 else ["".join(self._lines)]:
                await client.feed(text, stream=str(stream))

        async def scenario(_: Server, client: AsyncClient) -> list[float]:
            started = time.perf_counter()
            await asyncio.gather(*(send(client, stream) for stream in range(streams)))
            await client.predict()
            return [self._tokens / (time.perf_counter() - started)]

        return self.served(scenario)[0]

    def idle_bytes(self) -> float:
        """The growth of all the processes' resident memory, each time measured after a snapshot."""

        async def scenario(server: Server, client: AsyncClient) -> list[float]:
            process, sizes = psutil.Process(server.process.pid), []
            for streams in 1, self.streams:
                await asyncio.gather(
                    *(
                        client.feed(self._lines[0], stream=str(i % streams))
                        for i in range(self.streams)
                    )
                )
                await client.snapshot()
                await asyncio.sleep(3)
                sizes.append(sum(each.memory_info().rss for each in [process, *process.children()]))
            return [(sizes[-1] - sizes[-2]) / self.streams]

        return self.served(scenario)[0]

    def latencies(self, rate: float, seconds: float) -> list[float]:
        """The tokens learnt a second, and then the time of each prediction of another process."""
        rng, lines = random.Random(0), cycle(self._lines)

        async def scenario(server: Server, client: AsyncClient) -> list[float]:
            async def feed(_: float) -> None:
                await client.feed(next(lines), stream=str(rng.randrange(self.streams)))

            await asyncio.gather(*(client.feed("\n", stream=str(i)) for i in range(self.streams)))
            flags = (
                f"--streams={self.streams}",
                f"--seconds={seconds}",
                "--ask",
                server.endpoints["bind"],
            )
            command = sys.executable, "-m", __spec__.name, str(self._state), self._text, *flags
            asker = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE)
            assert asker.stdout
            await asker.stdout.readline()
            before, started = (await client.stats())["tokens"], time.perf_counter()
            await arrivals(rate * len(self._lines) / self._tokens, seconds, feed)
            learnt = ((await client.stats())["tokens"] - before) / (time.perf_counter() - started)
            return [learnt, *json.loads((await asker.communicate())[0])]

        return self.served(scenario)

    async def ask(self, endpoint: str, seconds: float) -> None:
        """Each prediction is timed from when it was due, so a slow one cannot hide the next."""
        rng, times = random.Random(1), list[float]()

        async def predict(due: float) -> None:
            start = " ".join(rng.choice(self._lines).split()[:4])
            await client.predict(start, stream=str(rng.randrange(self.streams)))
            times.append(time.perf_counter() - due)

        async with AsyncClient(endpoint) as client:
            await client.predict()
            print("ready", flush=True)
            await arrivals(PREDICTIONS, seconds, predict)
        print(json.dumps(times))


async def arrivals(
    rate: float, seconds: float, request: Callable[[float], Awaitable[None]]
) -> None:
    """Make requests at random times, without waiting for the earlier answers."""
    rng, tasks = random.Random(rate), []
    due = started = time.perf_counter()
    while (due := due + rng.expovariate(rate)) < started + seconds:
        await asyncio.sleep(due - time.perf_counter())
        tasks.append(asyncio.ensure_future(request(due)))
    await asyncio.gather(*tasks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("state", type=Path, metavar="STATE")
    parser.add_argument("text", metavar="TEXT")
    parser.add_argument("--streams", type=int, default=1000, help="default: %(default)s")
    parser.add_argument("--repeats", type=int, choices=range(1, 10), default=3, metavar="N")
    parser.add_argument("--seconds", type=float, default=90, help="of predictions (default: 90)")
    parser.add_argument("--ask", help=argparse.SUPPRESS)
    args = parser.parse_args()
    bench = Bench(args.state, args.text, args.streams)
    if args.ask:
        return asyncio.run(bench.ask(args.ask, args.seconds))
    runs = [
        (bench.replay(), bench.throughput(1), bench.throughput(args.streams))
        for _ in range(args.repeats)
    ]
    print(f"{psutil.cpu_count()} cores, median of {args.repeats} runs")
    names, medians = ["replay", "1 stream", f"{args.streams:,} streams"], []
    for name, rates in zip(names, zip(*runs, strict=True), strict=True):
        medians.append(statistics.median(rates))
        print(f"{name:<16}{medians[-1]:>9,.0f} tokens/s  ({min(rates):,.0f} - {max(rates):,.0f})")
    print(f"many streams run at {medians[2] / medians[1]:.0%} of one")
    print(f"an idle stream takes {bench.idle_bytes() / 1000:.1f} kB", flush=True)
    learnt, *times = bench.latencies(medians[2] / 2, args.seconds)
    cuts = statistics.quantiles(times, n=100)
    print(
        f"{len(times):,} predictions at {learnt:,.0f} tokens/s: "
        f"median {1000 * cuts[49]:.1f} ms, p99 {1000 * cuts[98]:.1f} ms, "
        f"worst {1000 * max(times):.1f} ms"
    )


if __name__ == "__main__":
    try:
        main()
    except (ForewordError, subprocess.CalledProcessError) as error:
        sys.exit(f"bench-server: {error}")
