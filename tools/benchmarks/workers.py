"""A worker's scoring and learning, beside the same model in PyTorch on the same device."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.util import find_spec
from itertools import cycle
from typing import Any

import numpy as np

from foreword.protocol.expert import ExpertContext
from foreword.protocol.messages import CountOnly, Ids, Read, Scores, no_tags
from foreword.workers import heap
from foreword.workers.devices.base import Device
from foreword.workers.host import LocalHost
from foreword.workers.neural.factory import build
from tools.support.timing import left_out, rate, ratios, spread

Step = Callable[[Ids], float]
"""Scores and learns (streams, steps) ids, and returns their cost in nats."""


def _ours(recipe: Mapping[str, Any], device: Device, text: Ids) -> Step:
    host = LocalHost(build(recipe, ExpertContext("timed", int(text.max()) + 1), device))
    host.submit(CountOnly(0, text, no_tags()))  # Words get their slots, and the unigram its counts.

    def step(ids: Ids) -> float:
        lengths = np.full(len(ids), ids.shape[1], np.int32)
        host.submit(Read(np.arange(len(ids)), lengths, ids.ravel(), True))
        scores = host.replies.pop()
        assert isinstance(scores, Scores)
        return float(-np.log(scores.probs[:, 0]).sum())

    return step


def _pytorch(recipe: Mapping[str, Any], device: str, text: Ids, streams: int, threads: int) -> Step:
    import torch

    from tools.benchmarks.torch_baselines import Fofe, Tfrbm

    counts, kind = np.bincount(text) + 1, Fofe if recipe["model"] == "fofe" else Tfrbm
    torch.manual_seed(0)
    with torch.device(device):
        peer = kind(recipe, torch.tensor(counts / counts.sum(), dtype=torch.float32), streams)

    def step(ids: Ids) -> float:
        torch.set_num_threads(threads)
        return peer.read(torch.tensor(ids, dtype=torch.long, device=device))

    return step


def has_pytorch(device: str) -> bool:
    if find_spec("torch"):
        import torch

        if device == "cpu" or torch.cuda.is_available():
            return True
    left_out("PyTorch", f"none that runs on {device} is installed (see the 'peers' extra)")
    return False


def race(
    recipe: Mapping[str, Any],
    device: Device,
    text: Ids,
    streams: int,
    threads: Sequence[int],
    turns: int,
    seconds: float,
) -> Iterator[list[str]]:
    """Rows of who, tokens/s and our lead. There is a PyTorch for each number of `threads`."""
    heap.keep()
    batch, steps = recipe["batch"], recipe["batch"] // streams
    lanes = text[: len(text) // batch * batch].reshape(streams, -1, steps).transpose(1, 0, 2)
    runners = {"Foreword": _ours(recipe, device, text)} | {
        f"PyTorch, {n} thread{'s' * (n > 1)}": _pytorch(recipe, device.name, text, streams, n)
        for n in threads
    }
    rates: dict[str, list[float]] = {name: [] for name in runners}
    feeds = {name: map(step, cycle(lanes)) for name, step in runners.items()}
    for turn in range(1 + turns):  # The first warms up.
        for name, feed in feeds.items():
            rates[name] += [rate(feed.__next__, batch, seconds)] * bool(turn)
    for name, each in rates.items():
        lead = ratios(rates["Foreword"], each, ".1f") if name != "Foreword" else ""
        yield [f"`{recipe['model']}`, {name}", spread(each), lead]
