"""The next word's distribution for one typist: their own text, laid over the shared prospect.

Nothing is counted ahead. The profile's text is an array of word numbers, which is searched for the
last words, so recent matches can weigh more and forgetting needs no bookkeeping.
"""

from dataclasses import dataclass

import numpy as np

from foreword.engine.suggesting import words
from foreword.engine.suggesting.casing import Style
from foreword.engine.suggesting.common import YOUTH, Common, Prospect
from foreword.engine.suggesting.lexicon import Lexicon, Numbers
from foreword.engine.suggesting.profile import Memory
from foreword.protocol.messages import Probs

AGE, LASTING = 100.0, 0.01
"""A use of a word weighs 1 / (1 + age / AGE) + LASTING."""
STEER = 0.8
"""A recent word is weighted by this power of how much the context favours it."""
PRIOR = 800.0
"""What the shared prospect weighs beside the recent words."""
BACKOFF = (8.0, 3.0, 2.0, 2.0)
"""For each length of context: what the shorter one weighs, per word that has followed it."""
PHRASE_LASTING = 0.3
LISTED, LISTS = 1e-4, 0.02
"""The probability of an added word, and the most for all of them."""


@dataclass(frozen=True)
class Standing:
    """What follows from a profile's text alone, until that or the shared words change."""

    stamp: tuple[str, int, int]
    shared: Numbers
    """Each of the profile's words' number in the shared lexicon, or -1."""
    recency: Probs

    @classmethod
    def of(cls, memory: Memory, common: Common, last: "Standing | None") -> "Standing":
        stamp = memory.edition, memory.last, len(common.lexicon)
        if last and last.stamp == stamp:
            return last
        shared = _places(memory.lexicon.keys, common.lexicon)
        weights = _fading(np.arange(len(memory.history))[::-1]) + LASTING
        return cls(stamp, shared, np.bincount(memory.history, weights, len(shared)).astype(float))


def _fading(ages: Numbers) -> Probs:
    return 1 / (1 + ages / AGE)


def _key_of(piece: str) -> str:
    return words.GAP if words.is_secret(piece) else words.key(piece)


def _places(keys: list[str], lexicon: Lexicon) -> Numbers:
    return np.array([lexicon.numbers.get(key, -1) for key in keys], np.intp)


class Outlook:
    """Words are numbered through three lexicons: the shared, the profile's and the text's own."""

    def __init__(
        self, common: Common, prospect: Prospect, memory: Memory, standing: Standing, before: str
    ) -> None:
        self.memory, self.style = memory, Style(before)
        self._common, self._prospect = common, prospect
        pieces, known, fresh = words.PIECE.findall(before), memory.lexicon.numbers, Lexicon()
        keys = {each: _key_of(each) for each in pieces}
        self._typed = {key: each for each, key in keys.items()}
        fresh.add(key for key in self._typed if key not in known)
        numbers = {
            each: known[key] if key in known else len(known) + fresh.numbers[key]
            for each, key in keys.items()
        }
        typed = np.fromiter(map(numbers.get, pieces), np.intp)
        shared = np.append(standing.shared, _places(fresh.keys, common.lexicon))
        self._lexicons = [(each, len(each)) for each in (common.lexicon, memory.lexicon, fresh)]

        # A model that has read little, beside this profile, gives way sooner.
        trust = 0.15 + 0.85 * common.tokens / (common.tokens + YOUTH + len(memory.history))
        recency = np.pad(standing.recency, (0, len(fresh)))
        recency += np.bincount(typed, _fading(np.arange(len(typed))[::-1]), len(shared))
        odds = (prospect.probs[shared] + 1e-12) / (prospect.prior[shared] + 1e-12)
        recency *= np.where(shared < 0, 1, odds**STEER)
        prior = PRIOR * trust if prospect.probs.any() else 1
        own, kept = recency / (recency.sum() + prior), prior / (recency.sum() + prior)
        if len(memory.added):
            listed = min(LISTS, LISTED * len(memory.added))
            own, kept = own * (1 - listed), kept * (1 - listed)
            own[memory.added] += listed / len(memory.added)
        own, left = _with_phrases(own, np.append(memory.history, typed), trust)

        self.probs: Probs = np.concatenate([kept * left * prospect.probs, own * (shared < 0)])
        self.probs[shared[shared >= 0]] += own[shared >= 0]
        self.unknown = max(1 - float(self.probs.sum()), 1e-9)
        self.weights = {name: kept * left * weight for name, weight in prospect.weights.items()}
        self.weights |= {"recent words": (1 - kept) * left, "own phrases": 1 - left}
        self.experts = prospect.experts

    def match(self, prefix: str) -> tuple[Numbers, Probs]:
        """The words that fit the start of a key, with their probabilities times how well."""
        numbers, fits, first = [], [], 0
        for lexicon, size in self._lexicons:
            found, fit = lexicon.match(prefix)
            if len(lexicon) > size:  # It has grown since.
                found, fit = found[found < size], fit[found < size]
            numbers.append(first + found)
            fits.append(fit)
            first += size
        matched = np.concatenate(numbers)
        return matched, self.probs[matched] * np.concatenate(fits)

    def key(self, number: int) -> str:
        for lexicon, size in self._lexicons:
            if number < size:
                return lexicon.keys[number]
            number -= size
        raise IndexError(number)

    def number(self, key: str) -> int | None:
        first = 0
        for lexicon, size in self._lexicons:
            if (number := lexicon.numbers.get(key, size)) < size:
                return first + number
            first += size
        return None

    def spelling(self, key: str) -> str:
        """As the word would stand within a sentence."""
        votes = self._common.spellings(key, self._prospect, self.style.starts_sentence)
        for word, vote in self.memory.spellings.get(key, {}).items():
            votes[word] = votes.get(word, 0) + 0.6 * vote
        best = max(votes, key=votes.__getitem__, default=self._typed.get(key, key))
        # Seen only at the start of a sentence, it is a name only if a large lexicon lacks it.
        opening = 0 < votes.get(best, 0) < 1e-3 and best.istitle() and best[:2] not in ("I", "I'")
        return best.lower() if opening and len(self._common.lexicon) < 5000 else best


def _with_phrases(own: Probs, history: Numbers, trust: float) -> tuple[Probs, float]:
    """Witten-Bell interpolation. Also returns the weight that is left to what had no context."""
    places, left = np.flatnonzero(history[:-1] == history[-1]) + 1, 1.0
    for back, backoff in enumerate(BACKOFF, 1):
        if back > 1 and len(places):
            places = places[places >= back]
            places = places[history[places - back] == history[-min(back, len(history))]]
        if not len(places):
            break
        hits = np.bincount(
            history[places], _fading(len(history) - places) + PHRASE_LASTING, len(own)
        )
        shorter = trust * backoff * (1 + int(np.count_nonzero(hits)))
        total = float(hits.sum()) + shorter
        own, left = (hits + shorter * own) / total, left * shorter / total
    return own, left
