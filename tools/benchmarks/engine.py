"""The neural experts and the engine beside PyTorch, and on streams that outgrow `--memory`."""

import math
import os
import shutil
import statistics
import time
from collections.abc import Iterator
from itertools import accumulate, takewhile

import numpy as np

from foreword.engine.storage.directory import read_state
from foreword.workers.devices.cpu import Cpu
from foreword.workers.neural.settings import complete
from tools.benchmarks.table import kenlm_pass
from tools.benchmarks.workers import has_pytorch, race
from tools.support.timing import (
    Inputs,
    Run,
    left_out,
    ratios,
    replay,
    show,
    spread,
    tokens_in,
    word_ids,
)

MODELS = ["--experts kn", "--preset fast", "--preset balanced", "--preset best"]
LEAST_ROW = 37
"""Bytes per n-gram when the index is at its fullest."""
MEMORY = 64
CORES = os.cpu_count() or 1


def workers(inputs: Inputs) -> None:
    (text,), threads = word_ids(inputs.train), sorted({1, CORES}) if has_pytorch("cpu") else []
    rows = [
        row
        for model in ("fofe", "tfrbm")
        for row in race(complete(model, {}), Cpu(), text, 1, threads, 2 * inputs.repeats, 1.5)
    ]
    show("Scoring and learning. A worker has one thread.", ["", "Tokens/s", "Our lead"], rows)


def _lstm(inputs: Inputs) -> Iterator[tuple[float, float]]:
    """For each turn's share of one pass: tokens/s, and the test perplexity once it is known."""
    import torch

    from tools.benchmarks.lstm import LstmSettings, start

    torch.set_num_threads(CORES)
    model, (train, test) = start(word_ids(inputs.train, inputs.test), LstmSettings())
    costs: list[float] = []
    batches = [*train, *test]
    for part in np.array_split(range(len(batches)), inputs.repeats):
        started = time.perf_counter()
        costs += [model.read(batches[i]) for i in part]
        speed = sum(batches[i].numel() for i in part) / (time.perf_counter() - started)
        yield speed, math.exp(sum(costs[len(train) :]) / sum(each.numel() for each in test))


def engine(inputs: Inputs) -> None:
    texts, size = ("--train", inputs.train, inputs.test), tokens_in(inputs.train, inputs.test)
    runs: dict[str, list[Run]] = {flags: [] for flags in MODELS}
    peer = _lstm(inputs) if has_pytorch("cpu") else iter(())
    lstm: list[tuple[float, float]] = []
    for turn in range(inputs.repeats):
        for flags in MODELS[: -1 if turn else None]:  # The last takes too long to repeat.
            runs[flags].append(replay(f"--pretokenized {flags}", *texts))
        lstm += filter(None, [next(peer, None)])

    rows, points, theirs = [], {}, [speed for speed, _ in lstm]
    for flags, each in runs.items():
        rates, perplexity = [size / run.seconds for run in each], each[0].figures["perplexity"]
        lead, peak = ratios(rates, theirs, ",.1f") if lstm else "", max(r.memory for r in each)
        rows.append([f"`{flags}`", f"{perplexity:.1f}", spread(rates), lead, f"{peak / 1e6:,.0f}"])
        points[flags.split()[1]] = statistics.median(rates), perplexity, True
    if lstm:
        rows.append(["LSTM, tuned", f"{lstm[-1][1]:.1f}", spread(theirs), "", ""])
        points["LSTM"] = statistics.median(theirs), lstm[-1][1], False
    if inputs.kenlm:
        seconds, scores = zip(*(kenlm_pass(inputs) for _ in range(inputs.repeats)), strict=True)
        rates = [size / each for each in seconds]
        lead = ratios(rates, theirs, ",.1f") if lstm else ""
        rows.append(["`lmplz`, then `query`", f"{scores[0]:.1f}", spread(rates), lead, ""])
        points["KenLM"] = statistics.median(rates), scores[0], False
    show("One pass.", ["", "Perplexity", "Tokens/s", "Times the LSTM", "Peak MB"], rows)
    if inputs.plot:
        _draw(points, inputs.plot)


def _draw(points: dict[str, tuple[float, float, bool]], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure((7, 4), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="Tokens/s", ylabel="Test perplexity")
    for ours, label, style in (True, "Foreword", "o-"), (False, "Peers", "s"):
        if some := sorted(point[:2] for point in points.values() if point[2] == ours):
            axes.plot(*zip(*some, strict=True), style, label=label)
    for name, (speed, perplexity, _) in points.items():
        axes.annotate(name, (speed, perplexity), (0, 7), textcoords="offset points", ha="center")
    axes.margins(0.1)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=110)


def squeezed(inputs: Inputs) -> None:
    texts, state = ("--train", inputs.train, inputs.test), inputs.folder / "state"
    shutil.rmtree(state, ignore_errors=True)
    runs = {"none": replay("--pretokenized --save", state, *texts)}
    half = f"{len(read_state(state).tree['experts']['kn']['rows']) * LEAST_ROW // 2000}kB"
    runs[half] = replay(f"--pretokenized --memory {half}", *texts)
    full = runs["none"].figures["perplexity"]
    show(
        "The default model, with all the memory that its table needs and with half.",
        ["`--memory`", "`kn`", "Mixture", "Rise"],
        (
            [
                memory,
                f"{run.figures['experts']['kn']['perplexity']:.1f}",
                f"{run.figures['perplexity']:.1f}",
                f"{run.figures['perplexity'] / full - 1:.1%}",
            ]
            for memory, run in runs.items()
        ),
    )


def endless(inputs: Inputs) -> None:
    if not inputs.long:
        return left_out("the long stream", "there is no --long text")
    lines, texts = inputs.long.read_bytes().splitlines(keepends=True), []
    for words in 10**5, 10**6, 10**7:
        counts = takewhile(words.__gt__, accumulate(len(line.split()) for line in lines))
        texts.append(inputs.folder / f"long-{words}")
        texts[-1].write_bytes(b"".join(lines[: 1 + len(list(counts))]))
    size, rows = len(texts[-1].read_bytes().split()), []
    del lines
    for flags in MODELS[:-1]:
        baseline = replay(f"--pretokenized {flags} --memory 1MB", texts[0]).memory / 1e6
        runs = [replay(f"--pretokenized {flags} --memory {MEMORY}MB", text) for text in texts[1:]]
        short, long = (1e6 / run.figures["tokens_per_second"] for run in runs)
        peak = runs[1].memory / 1e6
        times = f"{short:.2f}", f"{long:.2f} (×{long / short:.2f})"
        sizes = f"{baseline:.0f}", f"{peak:.0f} ({peak / (baseline + MEMORY) - 1:+.0%})"
        rows.append([f"`{flags}`", *times, *sizes])
    heads = ["", "µs a token, first million", "On all", "Baseline MB", "Peak MB"]
    show(f"{size:,} words with `--memory {MEMORY}MB`.", heads, rows)
