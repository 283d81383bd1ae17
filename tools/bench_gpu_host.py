"""How fast a worker's host could feed a GPU, and with how many launches. It needs no GPU.

Each neural expert of a preset learns TEXT on one core, on a device that does nothing. The lines are
dealt out to the streams in turn. This is a ceiling: it says nothing of a card's own speed.
"""

import argparse
import os
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from foreword.engine.config.loader import PRESETS, Flags, read_config
from foreword.engine.evaluation.backends import GPU_MESSAGE
from foreword.engine.text.reader import Source
from foreword.protocol.expert import ExpertContext, TokenBatch
from foreword.protocol.messages import LINE_END, Ids, no_tags
from foreword.workers.devices.cuda import Cuda
from foreword.workers.neural.factory import build
from tools.support.idle_gpu import IdleGpu
from tools.support.timing import show, spread, word_ids


def messages(ids: Ids, streams: int) -> Iterator[TokenBatch]:
    lines = np.cumsum(ids == LINE_END) - (ids == LINE_END)
    for start, stop in pairwise(range(0, len(ids), GPU_MESSAGE)):
        owners = lines[start:stop] % streams
        firsts = np.flatnonzero(np.diff(owners, prepend=-1))
        lengths = np.diff(firsts, append=GPU_MESSAGE).astype(np.int32)
        yield TokenBatch(owners[firsts], lengths, ids[start:stop], no_tags())


def measure(recipe: dict[str, Any], ids: Ids, streams: int) -> list[str]:
    """The first quarter of the text is not counted. Each of the others is a turn."""
    gpu, rates = IdleGpu(), []
    expert = build(recipe, ExpertContext(recipe["model"], known=2), Cuda(gpu))
    batches = list(messages(ids, streams))
    quarter = len(batches) // 4
    for turn in range(4):
        gpu.launches = gpu.waits = 0
        began = time.perf_counter()
        for batch in batches[turn * quarter : (turn + 1) * quarter]:
            expert.score(batch, learn=True)
        rates.append(quarter * GPU_MESSAGE / (time.perf_counter() - began))
    steps = quarter * GPU_MESSAGE / recipe["batch"]
    return [f"{gpu.launches / steps:.1f}", f"{gpu.waits / steps:.2f}", spread(rates[1:])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("text", type=Path, metavar="TEXT", help="words between spaces, a sentence a line")
    add("--preset", choices=PRESETS)
    add("--config", help="changes to the preset, or other experts")
    add("--batch", type=int, nargs="+", default=[], help="steps to try besides the experts' own")
    add("--streams", type=int, nargs="+", default=[1, 1000])
    args = parser.parse_args()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    (ids,) = word_ids(args.text)
    if len(ids) <= 4 * GPU_MESSAGE:
        parser.error(f"{args.text} must have more than {4 * GPU_MESSAGE:,} tokens")
    config = read_config(Source(args.config)) if args.config else {}
    recipes = Flags({}, preset=args.preset, config=config).settings().neural
    with np.errstate(all="ignore"):
        rows = [
            [f"`{name}`", f"{batch:,}", f"{n:,}", *measure(recipe | {"batch": batch}, ids, n)]
            for name, recipe in recipes.items()
            for batch in (recipe["batch"], *args.batch)
            for n in args.streams
        ]
    heads = ["", "Tokens a step", "Streams", "Launches a step", "Waits a step", "Tokens/s"]
    show("The host's part of scoring and learning.", heads, rows)


if __name__ == "__main__":
    main()
