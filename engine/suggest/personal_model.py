"""The personal model: the base prediction, adjusted by what one user has typed.

Nothing is counted ahead. The profile's text is an array of word numbers, which is searched for the
last words, so recent matches can weigh more and forgetting needs no bookkeeping.
"""

from dataclasses import dataclass

import numpy as np

from foreword.engine.suggest import words
from foreword.engine.suggest.base_model import YOUTH, BaseModel, BasePrediction
from foreword.engine.suggest.casing import Style
from foreword.engine.suggest.history import Memory
from foreword.engine.suggest.lexicon import Lexicon, Numbers, Weights
from foreword.engine.suggest.passwords import without_secrets
from foreword.engine.suggest.profile_db import Place
from foreword.protocol.messages import Probs

AGE, LASTING = 100.0, 0.01
"""A use of a word weighs 1 / (1 + age / AGE) + LASTING."""
STEER = 0.8
"""A recent word is weighted by this power of how much the context favours it."""
PRIOR = 800.0
"""What the base prediction weighs beside the recent words."""
BACKOFF = (16.0, 6.0, 4.0, 4.0)
"""For each length of context: what the shorter one weighs, per word that has followed it."""
PHRASE_LASTING = 0.1
LISTED, LISTS = 1e-4, 0.02
"""The probability of an added word, and the most for all of them."""
PART = 0.2
"""What a use of a joined word, such as l'école, counts for as a use of each of its parts."""
_LEARNT_SPELLING, _USUAL_SPELLING = 1.1, 1.5
"""What a use of a spelling weighs against the shared one, and the usual one against such uses."""


@dataclass(frozen=True)
class ProfileWeights:
    """Recency weights of a profile's words. Valid until the profile or the base lexicon changes."""

    stamp: tuple[Place, int]
    shared: Numbers
    """For each word of the profile, its number in the base lexicon, or -1."""
    recency: Probs

    @classmethod
    def of(cls, memory: Memory, base: BaseModel, last: "ProfileWeights | None") -> "ProfileWeights":
        stamp = memory.place, len(base.lexicon)
        if last and last.stamp == stamp:
            return last
        shared = _numbers_in(memory.lexicon.keys, base.lexicon)
        weights = _age_weights(np.arange(len(memory.history))[::-1]) + LASTING
        recency = np.bincount(memory.history, weights, len(shared)).astype(float)
        wholes, parts = memory.parts
        np.add.at(recency, parts, PART * recency[wholes])
        return cls(stamp, shared, recency)


def _age_weights(ages: Numbers) -> Probs:
    return 1 / (1 + ages / AGE)


def _numbers_in(keys: list[str], lexicon: Lexicon) -> Numbers:
    return np.array([lexicon.numbers.get(key, -1) for key in keys], np.intp)


class PersonalModel:
    """One user's next-word distribution. Numbers span the base, profile and text's lexicons."""

    def __init__(
        self,
        base: BaseModel,
        prediction: BasePrediction,
        memory: Memory,
        profile_weights: ProfileWeights,
        before: str,
    ) -> None:
        self.memory, self.style = memory, Style(before, memory.abbreviations)
        self._base, self._prediction = base, prediction
        known, fresh = memory.lexicon.numbers, Lexicon()
        pieces = words.PIECE.findall(without_secrets(before, lambda key, _: key in known))
        keys = {each: words.key(each) for each in pieces}
        self._typed = {key: each for each, key in keys.items()}
        fresh.add(key for key in self._typed if key not in known)
        numbers = {
            each: known[key] if key in known else len(known) + fresh.numbers[key]
            for each, key in keys.items()
        }
        typed = np.fromiter(map(numbers.get, pieces), np.intp)
        shared = np.append(profile_weights.shared, _numbers_in(fresh.keys, base.lexicon))
        self._lexicons = [(each, len(each)) for each in (base.lexicon, memory.lexicon, fresh)]

        # A model that has read little, beside this profile, gives way sooner.
        trust = 0.15 + 0.85 * base.tokens / (base.tokens + YOUTH + len(memory.history))
        recency = np.pad(profile_weights.recency, (0, len(fresh)))
        recency += np.bincount(typed, _age_weights(np.arange(len(typed))[::-1]), len(shared))
        odds = (prediction.probs[shared] + 1e-12) / (prediction.prior[shared] + 1e-12)
        recency *= np.where(shared < 0, 1, odds**STEER)
        prior = PRIOR * trust if prediction.probs.any() else 1
        own, kept = recency / (recency.sum() + prior), prior / (recency.sum() + prior)
        if len(memory.added):
            listed = min(LISTS, LISTED * len(memory.added))
            own, kept = own * (1 - listed), kept * (1 - listed)
            own[memory.added] += listed / len(memory.added)
        self._history = np.append(memory.history, typed)
        self._shared = shared
        self._corrections: dict[int, int | None] = {}
        self._followers = np.flatnonzero(self._history[:-1] == self._history[-1]) + 1
        """The places in the history that come after the last word."""
        own, left = _with_phrases(own, self._history, self._followers, trust)

        self.probs: Probs = np.concatenate([kept * left * prediction.probs, own * (shared < 0)])
        self.probs[shared[shared >= 0]] += own[shared >= 0]
        self.unknown = max(1 - float(self.probs.sum()), 1e-9)
        self.weights = {name: kept * left * weight for name, weight in prediction.weights.items()}
        self.weights |= {"recent words": (1 - kept) * left, "own phrases": 1 - left}
        self.experts = prediction.experts

    def match(self, prefix: str) -> tuple[Numbers, Weights]:
        """Return the numbers of the words that a prefix may stand for, and how well each fits."""
        numbers, fits, first = [], [], 0
        for lexicon, size in self._lexicons:
            found, fit = lexicon.match(prefix)
            if len(lexicon) > size:  # It has grown since.
                found, fit = found[found < size], fit[found < size]
            numbers.append(first + found)
            fits.append(fit)
            first += size
        return np.concatenate(numbers), np.concatenate(fits)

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

    def written(self, key: str, cursor: words.Cursor) -> str:
        """Return a word as the user would write it at the cursor."""
        return self.style.apply(self._spelling(key), cursor, self.memory.is_turkic(key))

    def _spelling(self, key: str) -> str:
        """Return a word's likeliest mid-sentence spelling, given the word before it."""
        votes = self._base.spellings(key, self._prediction, self.style.starts_sentence)
        for word, vote in self.memory.spellings.get(key, {}).items():
            # One capital, as in a title, does not make a name of a common word.
            weight = _LEARNT_SPELLING / (2 if word == key.capitalize() else 1)
            votes[word] = votes.get(word, 0) + weight * vote
        if len(votes) > 1 and key in self.memory.spellings and not self.style.starts_sentence:
            places = self._followers[self._followers < len(self.memory.history)]
            places = places[self._history[places] == self.memory.lexicon.numbers[key]]
            worth = sum(votes.values()) / _USUAL_SPELLING
            for word, uses in self.memory.written_at(places[-100:]).items():
                if not word.isupper() and worth < np.inf:
                    votes[word] += worth * uses
        best = max(votes, key=votes.__getitem__, default=self._typed.get(key, key))
        # Seen only at the start of a sentence, it is a name only if a large lexicon lacks it.
        opening = 0 < votes.get(best, 0) < 1e-3 and best.istitle() and best[:2] not in ("I", "I'")
        if opening and len(self._base.lexicon) < 5000:
            turkic = self.memory.is_turkic(key)
            return (best.replace("I", "ı") if turkic else best).replace("İ", "i").lower()
        return best

    def correction(self, number: int) -> int | None:
        """Return the word that was meant, if one of the user's own seems to be a misspelling.

        It must have been typed once, in lower case, and among words that are known, as those of
        another language are not.
        """
        first = self._lexicons[0][1]
        own = number - first
        if own >= 0 and number not in self._corrections:
            key = self.key(number)
            self._corrections[number] = None
            places = np.flatnonzero(self._history == own)
            if len(places) == 1 and own not in self.memory.added and self._spelling(key).islower():
                around = self._history[max(places[0] - 3, 0) : places[0] + 4].tolist()
                unknown = (n for n in around if self._shared[n] < 0)
                if {n for n in unknown if self.key(first + n).isalpha()} == {own}:
                    self._corrections[number] = self._base.correction(key, self._prediction)
        return self._corrections.get(number)


def _with_phrases(
    own: Probs, history: Numbers, places: Numbers, trust: float
) -> tuple[Probs, float]:
    """Mix in the user's n-grams by Witten-Bell. Also return the weight that is left to `own`."""
    left = 1.0
    for back, backoff in enumerate(BACKOFF, 1):
        if back > 1 and len(places):
            places = places[places >= back]
            places = places[history[places - back] == history[-min(back, len(history))]]
        if not len(places):
            break
        weights = _age_weights(len(history) - places) + PHRASE_LASTING
        hits = np.bincount(history[places], weights, len(own))
        shorter = trust * backoff * (1 + int(np.count_nonzero(hits)))
        total = float(hits.sum()) + shorter
        own, left = (hits + shorter * own) / total, left * shorter / total
    return own, left
