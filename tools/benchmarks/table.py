"""The count table beside KenLM: building from raw text, size, and ARPA files both ways."""

import multiprocessing
import re
import shutil
from importlib.util import find_spec
from pathlib import Path

import psutil

import foreword
from foreword.engine.alphabets.vocabulary import Vocabulary
from foreword.engine.config.kinds import TableSettings
from foreword.engine.experts.kneser_ney import KneserNey
from foreword.engine.text.reader import Source
from foreword.engine.text.tokenise import RawTokeniser
from foreword.protocol.expert import ExpertContext, TokenBatch
from foreword.protocol.messages import Ids
from tools.support.timing import (
    Inputs,
    Run,
    left_out,
    measure,
    ratios,
    replay,
    show,
    spread,
    tokens_in,
)


def _lmplz(inputs: Inputs, text: Path) -> Run:
    assert inputs.kenlm
    memory = max(40 * text.stat().st_size >> 20, 200)  # Enough to sort without the disk.
    flags = f"-o 5 -S {memory}M --discount_fallback --arpa".split()
    return measure([inputs.kenlm / "lmplz", *flags, inputs.folder / "kenlm.arpa"], text)


def kenlm_pass(inputs: Inputs) -> tuple[float, float]:
    """Seconds to build on the training text and score the test text, and the perplexity."""
    assert inputs.kenlm
    build, command = _lmplz(inputs, inputs.train), [inputs.kenlm / "query", "-v", "summary"]
    query = measure([*command, inputs.folder / "kenlm.arpa"], inputs.test)
    (perplexity,) = re.findall(r"including OOVs:\s*(\S+)", query.output)
    return build.seconds + query.seconds, float(perplexity)


def _learn(inputs: Inputs, flags: str, text: Path) -> Run:
    shutil.rmtree(inputs.folder / "state", ignore_errors=True)
    return replay(f"--experts kn {flags} --save", inputs.folder / "state", text)


def table(inputs: Inputs) -> None:
    if not inputs.kenlm:
        return left_out("the count table", "lmplz was not found (see --kenlm)")
    rows, turns = [], range(inputs.repeats)
    for name, text in ("RAW", inputs.raw), ("TRAIN", inputs.train):
        if text:
            pairs = [(_learn(inputs, "", text), _lmplz(inputs, text)) for _ in turns]
            size = tokens_in(text)
            a, b = ([size / run.seconds for run in runs] for runs in zip(*pairs, strict=True))
            rows.append([f"Learning {name} as raw text", spread(a), spread(b), ratios(a, b)])

    vocabulary, tokeniser = Vocabulary(), RawTokeniser()
    blocks = Source(str(inputs.raw or inputs.train))
    ids = [vocabulary.encode(tokeniser.feed(block).words, True).ids for block in blocks]
    with multiprocessing.get_context("spawn").Pool(1) as fresh:
        sizes = fresh.apply(_bytes_per_ngram, [ids])
    title = f"The count table. It takes {spread(sizes, '.1f')} resident bytes per n-gram."
    show(title, ["Tokens/s", "Foreword", "KenLM", "Ratio"], rows)


def _bytes_per_ngram(messages: list[Ids]) -> list[float]:
    """After each message of the second half, through which the index grows at least once."""
    for ids in [messages[:1], messages]:  # The first turn loads the kernels.
        before, sizes = psutil.Process().memory_info().rss, []
        counts = KneserNey(TableSettings(order=5), ExpertContext("kn", 2))
        for message in ids:
            counts.score(TokenBatch.of(0, message), learn=True)
            sizes.append((psutil.Process().memory_info().rss - before) / len(counts))
        del counts
    return sizes[len(sizes) // 2 :]


def arpa(inputs: Inputs) -> None:
    if not (inputs.kenlm and find_spec("kenlm")):
        return left_out("ARPA files", "they need lmplz and KenLM's Python module")
    import kenlm

    _lmplz(inputs, inputs.train)
    ours = foreword.Model(experts=["kn"])
    ours.learn(inputs.train.read_text("utf-8"))
    ours.export_arpa(mine := inputs.folder / "ours.arpa")
    other, quiet, rows = inputs.folder / "kenlm.arpa", kenlm.Config(), []
    quiet.show_progress, quiet.arpa_complain = False, kenlm.ARPALoadComplain.NONE
    for name, model, file in [
        ("Our table, and KenLM on our file", ours, mine),
        ("Both on the file of `lmplz`", foreword.Model(other), other),
    ]:
        peer = kenlm.Model(str(file), quiet)
        gaps = [
            abs(a[0] - b[0])
            for line in inputs.test.read_text("utf-8").splitlines()
            for a, b in zip(model.full_scores(line), peer.full_scores(line), strict=True)
        ]
        rows.append([name, f"{len(gaps):,}", f"{max(gaps):.1e}"])
    show("ARPA files.", ["", "Words", "Largest gap, log10"], rows)
