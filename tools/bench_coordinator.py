"""Tokens a second of the default model's coordinator, with workers that cost nothing.

It tokenises, counts, spells and mixes as `replay` does. The neural experts answer with constants.
"""

import argparse
import os
import time
from collections.abc import Mapping
from typing import Any
from unittest.mock import Mock, patch

import numpy as np

from foreword.engine.config.loader import Flags
from foreword.engine.core.checkpoint import learner_from
from foreword.engine.text.reader import Source
from foreword.protocol.expert import Expert
from foreword.protocol.lines import PIECE
from foreword.protocol.messages import Done, Read, Request, Scores
from foreword.workers import registry
from foreword.workers.host import LocalHost, Reply
from tools.support.timing import spread


class FreeHost(LocalHost):
    def __init__(self, recipe: Mapping[str, Any], *_: object) -> None:
        super().__init__(Mock(Expert))
        outputs = registry.outputs(recipe)
        self._probs = np.full((1 << 17, len(outputs.columns)), 0.005)
        self._signals = np.full((1 << 17, len(outputs.signals)), 0.1, np.float32)

    def _answer(self, request: Request) -> Reply:
        if not isinstance(request, Read):
            return Done()
        return Scores(self._probs[: len(request.ids)], self._signals[: len(request.ids)])


def rate(text: str, pretokenized: bool, batch: int | None) -> float:
    with patch("foreword.engine.core.expert_pool.host_expert", FreeHost):
        learner = learner_from(Flags({"pretokenized": pretokenized}).settings(), None)
    learner.engine.batch, stream = batch, learner.stream("text")
    learner.run(learner.read(stream, text[:PIECE]))
    learner.engine.drain()
    began, before = time.perf_counter(), learner.totals.tokens
    learner.run(learner.read(stream, text[PIECE:], (), lambda _: None))
    learner.engine.drain()
    return (learner.totals.tokens - before) / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", metavar="TEXT")
    parser.add_argument("--pretokenized", action="store_true")
    parser.add_argument("--batch", type=int, help="tokens in a request (default: 16 kB of text)")
    parser.add_argument("--cores", type=int, help="how many it may use (default: all)")
    parser.add_argument("--turns", type=int, default=3)
    args = parser.parse_args()
    if args.cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.cores])
    text = "".join(Source(args.text))
    print(
        spread([rate(text, args.pretokenized, args.batch) for _ in range(args.turns)]), "tokens/s"
    )


if __name__ == "__main__":
    main()
