"""Computes records' perplexities for filtering, such that repetition cannot lower them."""

import math
import sys
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from foreword.engine.text.spans import ODD, Codes
from foreword.protocol.messages import Ids, Probs

REPEAT = 4
"""A token counts as a repeat if it ends an n-gram of this length that the record has had before."""
FREE_USES = 2
"""Uses of a word in a sentence after which experts that adapt can no longer raise its score."""
WORST = sys.float_info.max


class TokenScores(NamedTuple):
    """The tokens of some sentences, end to end. Logarithms are to the base 10."""

    codes: Codes
    logs: Probs
    fixed_logs: Probs
    """Log probabilities from the n-gram table, which does not adapt, or `logs` if there is none."""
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
    """Sum `values` in consecutive runs of the given `lengths`, which may be 0."""
    runs = np.repeat(np.arange(len(lengths)), lengths)
    return np.bincount(runs, values, len(lengths))


def plain_figures(logs: Probs, tokens: Ids, unknown: Ids, sentences: Ids) -> RecordFigures:
    """Return records' figures as KenLM has them. `sentences` is each record's sentence count."""
    if len(sentences) < len(tokens):
        starts = np.cumsum(sentences) - sentences
        logs, tokens, unknown = (np.add.reduceat(each, starts) for each in (logs, tokens, unknown))
    return RecordFigures(_perplexities(logs / tokens), tokens, tokens - sentences, unknown)


def filter_figures(scores: TokenScores, sentences: Ids) -> RecordFigures:
    """Return records' figures for filtering. `sentences` is each record's sentence count.

    The perplexity is computed with and without repeated tokens, and the higher one counts.
    An empty record gets `WORST`.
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
    """Hash the `run` tokens that end at each token, separately in parts of these `lengths`."""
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
