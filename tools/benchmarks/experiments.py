"""What `python -m tools.reproduce` measures that no command of Foreword does."""

import itertools
import statistics
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from foreword.engine.alphabets.vocabulary import Vocabulary
from foreword.engine.config.loader import read_config
from foreword.engine.core.tagger import CAUSAL, WHOLE, Tagger
from foreword.engine.text.reader import Source
from foreword.engine.text.tagged_corpus import read_tagged
from foreword.engine.text.tokenise import SplitTokeniser, Tokens
from foreword.protocol.expert import ExpertContext
from foreword.protocol.messages import CountOnly, TrainBatch, no_tags
from foreword.protocol.tags import NAMES, NUMBERS
from foreword.workers.host import host_expert
from foreword.workers.neural.settings import complete, reach

PUNCTUATION = {",", ".", ":", "``", "''", "(", ")"}


def _words(path: Path) -> list[str]:
    tokeniser = SplitTokeniser()
    return [word for block in Source(str(path)) for word in tokeniser.feed(block).words]


def _whole(path: Path) -> Tokens:
    pieces = list(read_tagged(Source(str(path))))
    words, tags = (
        list(itertools.chain(*(getattr(each, part) for each in pieces)))
        for part in ("words", "tags")
    )
    return Tokens(words, 0, tags)


def _write(path: Path, words: list[str], tags: list[str]) -> None:
    lines = (
        word if word == "\n" else f"{word}\t{tag}\n" for word, tag in zip(words, tags, strict=True)
    )
    path.write_text("".join(lines), encoding="utf-8")


def prepare_tags(folder: Path) -> dict[str, Any]:
    """Write the tagger's text, and the Treebank as a whole-sentence tagger tags it.

    The tagger's text is CoNLL-2000, reduced as Mikolov reduced the Treebank. Returns accuracies.
    """
    known, accuracy = set(_words(folder / "ptb/train.txt.xz")), {}
    for part in "train", "test":
        text = _whole(folder / f"pos/conll2000-{part}.tsv.xz")
        kept = [
            each for each in zip(text.words, text.tags, strict=True) if each[1] not in PUNCTUATION
        ]
        lower = ("N" if tag == "CD" and not word.isalpha() else word.lower() for word, tag in kept)
        words = [word if word in known else "<unk>" for word in lower]
        _write(folder / f"tags-{part}.tsv", words, [tag for _, tag in kept])
    train, test = (_whole(folder / f"tags-{part}.tsv") for part in ("train", "test"))
    taggers = {
        "lexicon": Tagger.from_lexicon(),
        "causal": Tagger.from_text([train], CAUSAL),
        "whole": Tagger.from_text([train], WHOLE),
    }
    for name, tagger in taggers.items():
        pairs = zip(tagger.tag(0, test.words).tolist(), test.tags, strict=True)
        accuracy[name] = statistics.mean(found == NUMBERS[tag] for found, tag in pairs if tag)
    for part in "train", "valid", "test":
        words, whole = _words(folder / f"ptb/{part}.txt.xz"), taggers["whole"]
        tags = [NAMES[each] for each in whole.tag(0, words)]
        _write(folder / f"ahead-{part}.tsv", words, tags)
    return accuracy


def objective_speeds(text: Path, size: int, config: Path, experts: list[str]) -> dict[str, Any]:
    """Tokens learnt a second by each expert, on the text's `size` most frequent words.

    Each figure is the median of five turns. The experts take turns, on the same random tokens.
    """
    words = _words(text)
    vocabulary = Vocabulary(word for word, _ in Counter(words).most_common(size))
    ids, recipes, hosts = vocabulary.ids(words), read_config(Source(str(config))), {}
    for name in experts:
        recipe = complete(name, recipes[name] | {"slots": len(vocabulary)})
        hosts[name] = host_expert(recipe, ExpertContext(name, len(vocabulary)), None)
        hosts[name].submit(CountOnly(0, ids, no_tags()))
    grams, rng = sliding_window_view(ids, reach(recipe) + 1)[:, ::-1], np.random.default_rng(0)
    speeds: dict[str, list[float]] = {name: [] for name in experts}
    for _ in range(6):
        rows = grams[rng.integers(len(grams), size=4096)]
        for name, host in hosts.items():
            began = time.process_time()
            host.submit(TrainBatch(len(rows), rows.ravel(), no_tags(), 0.3, 0.15, 0.0))
            speeds[name].append(len(rows) / (time.process_time() - began))
    slots = len(host.expert.save()["shortlist"]["words"])
    return {"words": slots, "speeds": {k: statistics.median(v[1:]) for k, v in speeds.items()}}


def ppmd(path: Path) -> dict[str, Any]:
    """Bits per byte, at the better of orders 6 and 16."""
    import pyppmd

    data = "".join(Source(str(path))).encode()
    sizes = (len(pyppmd.compress(data, max_order=n, mem_size=256 << 20)) for n in (6, 16))
    return {"bits_per_byte": 8 * min(sizes) / len(data)}
