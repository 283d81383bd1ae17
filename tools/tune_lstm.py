"""Tune the online LSTM peer: one pass over TRAIN and then VALID, a setting at a time.

Each change that lowers the validation perplexity is kept. Results are stored in WORK, so a run that
was stopped goes on.
"""

import argparse
import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from foreword.protocol.messages import Ids
from tools.benchmarks.lstm import LstmSettings, start
from tools.support.run_cache import Runs
from tools.support.timing import word_ids

FIRST = LstmSettings(256, 1, True, 8, 35, 4e-3, 0.9, 10**9, 0.0)
CHANGES: list[dict[str, Any]] = [
    {"momentum": 0.0},
    {"anneal": 100_000, "rate": 8e-3},
    {"weight_decay": 0.05},
    {"rate": 12e-3},
    {"tied": False},
    {"streams": 4},
    {"steps": 20},
    {"anneal": 30_000},
    {"weight_decay": 0.15},
    {"layers": 2},
    {"width": 512},
    {"rate": 2e-3},
]


def measure(texts: list[Ids], settings: LstmSettings) -> dict[str, float]:
    model, (train, valid) = start(texts, settings)
    for batch in train:
        model.read(batch)
    nats = sum(map(model.read, valid))
    return {"perplexity": math.exp(nats / sum(batch.numel() for batch in valid))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "train", "valid", "work":
        parser.add_argument(name, type=Path, metavar=name.upper())
    parser.add_argument("--threads", type=int, default=1, metavar="N")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    args.work.mkdir(parents=True, exist_ok=True)
    runs, texts = Runs(args.work), word_ids(args.train, args.valid)
    best, lowest = FIRST, math.inf
    for change in {}, *CHANGES:
        settings = replace(best, **change)
        perplexity = runs.kept(repr(settings), partial(measure, texts, settings))["perplexity"]
        print(f"{perplexity:7.1f}  {change}", flush=True)
        if perplexity < lowest:
            best, lowest = settings, perplexity
    print(f"{lowest:7.1f}  {best}")


if __name__ == "__main__":
    main()
