"""KenLM's jobs, beside its programs and Python module, on one core, with a 5-gram model of TEXT.

WORK keeps the models between runs. OTHER is text that the model has not learnt.
"""

import argparse
import os
import shutil
import statistics
import sys
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import kenlm
import numpy as np

import foreword
from tools.support.server import FOREWORD
from tools.support.timing import measure, ratios, replay, show, spread

OPEN = "import sys, time, foreword; from foreword import Model; t = time.perf_counter(); "
OPEN += "Model(sys.argv[1]); print(time.perf_counter() - t)"
Row = list[str]


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def race(name: str, ours: Callable[[], object], theirs: Callable[[], object], turns: int) -> Row:
    a, b = zip(*((seconds(ours), seconds(theirs)) for _ in range(turns)), strict=True)
    print(name, a, b, file=sys.stderr)
    return [name, spread(a, ".3f"), spread(b, ".3f"), ratios(a, b)]


def lmplz(args: argparse.Namespace, text: Path, arpa: Path) -> None:
    memory = max(40 * text.stat().st_size >> 20, 200)  # Enough to sort without the disk.
    flags = f"-o 5 -S {memory}M --discount_fallback --arpa".split()
    measure([args.kenlm / "lmplz", *flags, arpa], text)


def building(args: argparse.Namespace) -> list[Row]:
    def learn(text: Path) -> None:
        shutil.rmtree(args.work / "state", ignore_errors=True)
        replay("--pretokenized --experts kn --no-spelling --save", args.work / "state", text)

    texts = [(args.small, "small.arpa", args.turns), (args.text, "model.arpa", 1)]
    return [
        race(
            f"Building from {t.name}", partial(learn, t), partial(lmplz, args, t, args.work / a), n
        )
        for t, a, n in texts
        if t
    ]


def prepare(args: argparse.Namespace) -> None:
    arpa = args.work / "model.arpa"
    if not arpa.exists():
        lmplz(args, args.text, arpa)
    for name, command in (
        ("model.ours", [*FOREWORD, "convert"]),
        ("model.bin", [args.kenlm / "build_binary"]),
    ):
        if not (args.work / name).exists():
            print(f"{name}: made in {measure([*command, arpa, args.work / name]).seconds:.0f} s")


def opening(args: argparse.Namespace) -> list[Row]:
    with open(args.work / "model.arpa", encoding="utf-8") as file:
        head = [next(file) for _ in range(6)]
    grams = sum(int(line.partition("=")[2]) for line in head[1:])
    ours, theirs = (
        args.work.joinpath(n).stat().st_size / grams for n in ("model.ours", "model.bin")
    )
    runs = [measure([sys.executable, "-c", OPEN, args.work / "model.ours"]) for _ in range(5)]
    opened, whole = (
        statistics.median(each) for each in ([r.figures for r in runs], [r.seconds for r in runs])
    )
    print(f"{grams:,} n-grams, at {ours:.1f} bytes each, and {theirs:.1f} in KenLM's probing file")
    print(f"It opens in {opened:.3f} s. With Python's start, the imports and exit, {whole:.2f} s")
    return []


def commands(args: argparse.Namespace) -> list[Row]:
    words, scored = 0, args.work / "scored.txt"
    with open(args.text, "rb") as text, open(scored, "wb") as out:
        while words < 10**7 and (line := text.readline()):
            words += len(line.split())
            out.write(line)
    ours = partial(measure, [*FOREWORD, "perplexity", args.work / "model.ours", scored])
    query = [args.kenlm / "query", "-v", "sentence", args.work / "model.bin"]
    return [
        race(f"`perplexity`, {words:,} words", ours, partial(measure, query, scored), args.turns)
    ]


def word_by_word(module: Any, model: Any, sentences: list[list[str]]) -> None:
    before, after, score = module.State(), module.State(), model.BaseScore
    for words in sentences:
        model.BeginSentenceWrite(before)
        for word in words:
            score(before, word, after)
            before, after = after, before


def calls(args: argparse.Namespace) -> list[Row]:
    ours, theirs = (
        foreword.Model(args.work / "model.ours"),
        kenlm.Model(str(args.work / "model.bin")),
    )
    rows = []
    for name, path in ("TEXT", args.text), ("OTHER", args.other):
        lines = [each for each in path.read_text("utf-8").split("\n") if each.strip()]
        lines = lines[:: max(len(lines) // 100_000, 1)]
        exact = [sum(each[0] for each in theirs.full_scores(line)) for line in lines]
        gap = np.abs(ours.score_batch(lines) - exact).max()
        print(f"{name}: {len(lines):,} sentences, whose scores differ by at most {gap:.1e}")
        loop = partial(lambda model, some: deque(map(model.score, some), 0), some=lines)
        split = [each.split() for each in lines]
        loop(ours)  # These load the kernels.
        word_by_word(foreword, ours, split[:9])
        pairs: dict[str, tuple[Any, Any]] = {
            "score_batch": (partial(ours.score_batch, lines), partial(loop, theirs)),
            "score": (partial(loop, ours), partial(loop, theirs)),
            "BaseScore": (
                partial(word_by_word, foreword, ours, split),
                partial(word_by_word, kenlm, theirs, split),
            ),
        }
        rows += [race(f"`{call}`, {name}", *pair, args.turns) for call, pair in pairs.items()]
    return rows


def decoding(args: argparse.Namespace) -> list[Row]:
    """Decode noisy, made-up frames of sentences from OTHER, as a speech model might give them."""
    from pyctcdecode import Alphabet, BeamSearchDecoderCTC, LanguageModel, language_model

    labels, rng = ["", *" abcdefghijklmnopqrstuvwxyz"], np.random.default_rng(0)
    words = [
        w for w in args.other.read_text("utf-8").lower().split() if w.isascii() and w.isalpha()
    ]
    utterances = []
    for start in range(0, 600, 15):
        heard = [n for each in " ".join(words[start : start + 15]) for n in (labels.index(each), 0)]
        frames = 1.5 * rng.standard_normal((len(heard), len(labels)))
        frames[np.arange(len(heard)), heard] += 8
        utterances.append(frames - np.log(np.exp(frames).sum(axis=1, keepdims=True)))
    transcripts = {}

    def decoder(module: Any, name: str) -> Callable[[], None]:
        model = LanguageModel(module.Model(str(args.work / name)), {*words})
        search = BeamSearchDecoderCTC(Alphabet.build_alphabet(labels), model)

        def decode() -> None:
            language_model.kenlm = module
            transcripts[name] = [*map(search.decode, utterances)]

        return decode

    row = race(
        "pyctcdecode", decoder(foreword, "model.ours"), decoder(kenlm, "model.bin"), args.turns
    )
    same = sum(a == b for a, b in zip(*transcripts.values(), strict=True))
    print(f"pyctcdecode: {same} of {len(utterances)} transcripts are the same")
    return [row]


PARTS = {each.__name__: each for each in (building, opening, commands, calls, decoding)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "text", "other", "work":
        parser.add_argument(name, type=Path, metavar=name.upper())
    parser.add_argument("--kenlm", type=Path, required=True, help="the folder of its programs")
    parser.add_argument("--small", type=Path, help="another text to build from")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=[*PARTS])
    args = parser.parse_args()
    args.work.mkdir(exist_ok=True)
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    rows = []
    for name in args.only:
        if name != "building":
            prepare(args)
        rows += PARTS[name](args)
    show("Seconds.", ["", "Foreword", "KenLM", "Ratio"], rows)


if __name__ == "__main__":
    main()
