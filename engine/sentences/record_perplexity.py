"""The perplexity by which a filter ranks a record, which repeating itself cannot lower."""

import math
import sys
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from foreword.engine.text.spans import ODD, Codes
from foreword.protocol.messages import Ids, Probs

REPEAT = 4
"""A token is a repeat if it ends a run of so many that the record has had before."""
FREE_USES = 2
"""After so many uses in a sentence, a word gets no help from experts that adapt to the sentence."""
WORST = sys.float_info.max


class TokenScores(NamedTuple):
    """The tokens of some sentences, end to end. Logarithms are to the base 10."""

    codes: Codes
    logs: Probs
    fixed_logs: Probs
    """Under the n-gram table alone, which a sentence cannot sway. Without one, `logs` again."""
    unknown: NDArray[np.bool_]
    lengths: Ids
    """How many tokens each sentence has."""


class RecordFigures(NamedTuple):
    """For each record: its perplexity, its tokens, its words, and how many of those are unknown."""

    perplexities: Probs
    tokens: Ids
    words: Ids
    unknown: Ids


def sums(values: np.ndarray, lengths: Ids) -> np.ndarray:
    """Add up consecutive runs of these lengths, which may be 0."""
    runs = np.repeat(np.arange(len(lengths)), lengths)
    return np.bincount(runs, values, len(lengths))


def plain_figures(logs: Probs, tokens: Ids, unknown: Ids, sentences: Ids) -> RecordFigures:
    """Return KenLM's figures, from each sentence's totals. A record has so many `sentences`."""
    if len(sentences) < len(tokens):
        starts = np.cumsum(sentences) - sentences
        logs, tokens, unknown = (np.add.reduceat(each, starts) for each in (logs, tokens, unknown))
    return RecordFigures(_perplexities(logs / tokens), tokens, tokens - sentences, unknown)


def filter_figures(scores: TokenScores, sentences: Ids) -> RecordFigures:
    """Return the figures of records that have so many `sentences` each.

    The perplexity is the higher of that with repeats and that without. An empty record is `WORST`.
    """
    logs, tokens = scores.logs, sums(scores.lengths, sentences).astype(np.int32)
    if (scores.fixed_logs < logs).any():
        is_worn = _uses_before(_run_keys(scores.codes, scores.lengths, 1)) >= FREE_USES
        logs = np.where(is_worn, np.minimum(logs, scores.fixed_logs), logs)
    fresh = _uses_before(_run_keys(scores.codes, tokens, REPEAT)) == 0
    means = np.minimum(
        sums(logs, tokens) / tokens, sums(logs * fresh, tokens) / sums(fresh, tokens)
    )
    perplexities = np.where(tokens > sentences, _perplexities(means), WORST)
    unknown = sums(scores.unknown, tokens).astype(np.int32)
    return RecordFigures(perplexities, tokens, tokens - sentences, unknown)


def _perplexities(mean_logs: Probs) -> Probs:
    perplexities: Probs = np.exp(np.minimum(mean_logs * -math.log(10), math.log(WORST)))
    return perplexities


def _run_keys(codes: Codes, lengths: Ids, run: int) -> Codes:
    """Hash the run of tokens that ends at each, apart for each part of these lengths."""
    keys = np.repeat(np.arange(len(lengths), dtype=np.uint64), lengths)
    places = np.arange(len(codes)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    for back in range(run):
        keys = (keys ^ keys >> np.uint64(29)) * ODD + np.roll(codes, back) * (places >= back)
    return keys


def _uses_before(keys: Codes) -> NDArray[np.intp]:
    """Count for each key the equal ones that come before it."""
    order, places = np.argsort(keys, kind="stable"), np.arange(len(keys))
    is_first = np.append(True, keys[order[1:]] != keys[order[:-1]])
    uses = np.empty_like(order)
    uses[order] = places - np.maximum.accumulate(places * is_first)
    return uses
