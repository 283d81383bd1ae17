"""The distributions that the Predictor mixes, and the signals by which its gate weighs them.

The user's text is an array of word numbers, which is searched afresh for the last words. So recent
matches can weigh more, and forgetting needs no bookkeeping.
"""

import math

import numpy as np

from foreword.engine.suggest.base_model import Source
from foreword.engine.suggest.lexicon import Numbers
from foreword.engine.suggest.user_text import UserText
from foreword.protocol.messages import Floats, Probs

NEW = "new words"
"""The name of the column that stands for all the words that no source knows."""
LONGEST = 4
"""The most words of context that are matched against the user's earlier text."""
PART = 0.2
"""How much a use of a joined word, such as l'école, counts as a use of each of its parts."""
_STEER = 0.7, 1.1
"""The exponent on how much the context favours one of the user's words, if rare and if common."""
_COMMON = 3e-4  # The frequency at which a word counts as half common.
_FEW_WORDS = 5.0
"""Added to the uses that a column is made of, so that a few words cannot take all of its weight."""
_CLAUSE, _IN_CLAUSE = 8, 0.1
"""So many of the last pieces seldom come again yet, if they are common. This is their weight."""
_AT_ONCE = 0.05, 0.25
"""The weights of the last word and of the one before, which seldom come again at once."""
_AGES = np.arange(8192, dtype=np.float64)[::-1]
_DECAYS: dict[str, Probs] = {"latest": 0.98 ** _AGES[-512:], "recent": 1 / (1 + _AGES / 100)}
_SEARCHED = 2048  # The latest pieces of text, among which repeats are looked for.
_RATED = 32, 256  # The lengths, in pieces, over which the rate of repeats is measured.
_JUDGED = 400
"""The latest pieces of the user's text, by which each source's fit to the user is measured."""
_TINY = 1e-12


def scaled_log(value: float) -> float:
    """Scale a count logarithmically to about 1, the size that the gate's inputs should have."""
    return math.log1p(value) / 4


def peak(name: str, probs: Floats) -> dict[str, float]:
    """Return signals of how sure a distribution over words is."""
    squares = float(np.einsum("w,w->", probs, probs))
    return {
        f"{name} top": float(probs.max(initial=0)),
        f"{name} entropy": -math.log(squares + 1e-6) / 4 - 1,
    }


class Columns:
    """The next-word distributions to be mixed, named by source and kind, as "starter/context"."""

    def __init__(self, sources: dict[str, Source], text: UserText, size: int) -> None:
        """Work out the columns after `text`. `size` is the number of words in the base lexicon."""
        self.text, self._size = text, size
        self.base: dict[str, Floats] = {}
        """Columns over the base lexicon. The probability that they lack is for unknown words."""
        self.own: dict[str, Probs] = {}
        """Columns over the words of the user's text, indexed by its own word numbers."""
        self.signals = dict[str, float]()
        self.offsets = {NEW: 0.0}
        """For each column, the logarithm of how much the context lets it say."""
        self.followers = np.flatnonzero(text.history[:-1] == text.history[-1]) + 1
        """The indices in the history that follow an earlier use of its last piece."""
        self._add_base(sources)
        self._add_suitability(sources)
        self._add_recent_words()
        self._add_phrases()
        self._add_habits()
        self.offsets |= dict.fromkeys(self.base, 0.0)

    def _add_base(self, sources: dict[str, Source]) -> None:
        text = self.text
        places = np.where(text.are_words, text.shared, 0)
        logs, known = np.zeros(len(places)), np.zeros(len(places))
        self._expected, highest = np.zeros(len(places)), np.zeros(len(places))
        """The sources' mean probability for each of the user's words."""
        for name, (probs, prior, signals) in sources.items():
            self.base |= {f"{name}/context": probs, f"{name}/words": prior}
            self.signals |= signals | peak(name, probs[1:]) | {f"{name} stop": float(probs[0])}
            ours, usual = probs[places] * (places >= 0), prior[places] * (places >= 0)
            logs += np.log((ours + _TINY) / (usual + _TINY))
            known += usual > 0
            highest = np.maximum(highest, usual)
            self._expected += ours * text.are_words / len(sources)
        self._common = highest / (highest + _COMMON)
        exponents = _STEER[0] + (_STEER[1] - _STEER[0]) * self._common
        self._steering = np.exp(exponents * logs / np.maximum(known, 1))
        if len(sources) == 2:
            blend = np.sqrt(sources["starter"].probs * sources["model"].probs)
            self.signals["agreement"] = agreement = float(blend.sum())
            self.base["starter+model/blend"] = blend / agreement

    def _add_suitability(self, sources: dict[str, Source]) -> None:
        """Signal how well each source's frequencies have fitted the user's last words."""
        recent = self.text.last_words(_JUDGED)
        doubt, priors = len(recent) + 10, dict[str, Probs]()
        for name, (_, prior, _) in sources.items():
            probs = priors[name] = np.where(recent > 0, prior[recent], 0) / max(1 - prior[0], 1e-3)
            self.signals[name] = 1
            self.signals[f"{name} misses"] = 4 * np.count_nonzero(probs == 0) / doubt
            self.signals[f"{name} fit"] = float((np.log(probs + 1e-8) + 8).sum()) / doubt / 2
        if len(priors) == 2:
            leads = (priors["model"] - priors["starter"]) / (sum(priors.values()) + _TINY)
            self.signals["model lead"] = 4 * float(leads.sum()) / doubt

    def _add(self, name: str, weights: Probs, unsteered: float | None = None) -> None:
        """Add a column. Where steering has shrunk its weights' sum, its own weight shrinks too."""
        if total := float(weights.sum()):
            self.own[name] = weights / total
            self.offsets[name] = math.log(total / (total if unsteered is None else unsteered))

    def _summed(self, numbers: Numbers, weights: Probs) -> Probs:
        return np.bincount(numbers, weights, len(self.text.counts)).astype(float, copy=False)

    def _add_recent_words(self) -> None:
        history, uses = self.text.history, {"all": self.text.counts.copy()}
        for name, decay in _DECAYS.items():
            latest = history[-len(decay) :]
            uses[name] = self._summed(latest, decay[-len(latest) :])
        wholes, parts = self.text.parts
        clause = history[-_CLAUSE:]
        clause = clause[np.flatnonzero(np.append(0, clause) == 0)[-1] :]
        clause = clause[self.text.are_words[clause]]
        for name, weights in uses.items():
            np.add.at(weights, parts, PART * weights[wholes])
            total = weights.sum() + _FEW_WORDS
            # Only the use in this clause is discounted, since the others show a habit.
            fresh = np.minimum(weights[clause], 1)
            weights[clause] -= fresh * (1 - _IN_CLAUSE) * self._common[clause]
            weights[clause[:-3:-1]] *= _AT_ONCE[: len(clause)]
            self._add(f"recent words/{name}", steered := weights * self._steering, total)
            self.signals[f"{name} steered"] = math.log(steered.sum() / total) / 2
            if name == "recent":
                self._add("recent words/rare", steered * (1 - self._common), total)
                self._add("recent words/unsteered", weights, total)
                unexpected = (self.text.shared < 0) * self.text.are_words
                self._add("recent words/unexpected", weights * unexpected)

    def _add_phrases(self) -> None:
        history, places = self.text.history, self.followers
        for back in range(1, LONGEST + 1):
            places = places[places >= back]
            places = places[history[places - back] == history[-min(back, len(history))]]
            self._add_followers(f"{back} before", places, is_short=back == 1)
        if len(history) > 2:
            skipping = np.flatnonzero(history[:-2] == history[-2]) + 2
            self._add_followers("skip", skipping, is_short=True, steered=True)

    def _add_followers(
        self, name: str, places: Numbers, is_short: bool, steered: bool = False
    ) -> None:
        """Add a column of the pieces at these places, where the later ones weigh more."""
        if not len(places):
            return
        ages = len(self.text.history) - places
        hits = self._summed(self.text.history[places], 1 / (1 + ages / 100) + 0.1)
        total, last = hits.sum(), self.text.history[-2:]
        if is_short:  # One piece of context cannot show that a word comes twice.
            hits[last[self.text.are_words[last]][-1:]] *= _AT_ONCE[0]
        self._add(f"own phrases/{name}", hits * self._steering if steered else hits, total)
        probs = self.own[f"own phrases/{name}"]
        expected = float(np.einsum("w,w->", probs, self._expected))
        self.signals |= {
            f"{name} found": 1,
            f"{name} uses": scaled_log(len(places) - 1),
            f"{name} kinds": scaled_log(int(np.count_nonzero(hits)) - 1),
            f"{name} top": float(probs.max()),
            f"{name} age": scaled_log(ages[-1]) - 1,
            f"{name} expected": scaled_log(1000 * expected),
        }

    def _add_habits(self) -> None:
        """Signal how much the user has written, and how often words and phrases come again."""
        text = self.text
        self.signals |= {
            "bias": 1,
            "written": scaled_log(min(len(text.history), 50_000)) - 1.5,
            "after a word": float(text.are_words[text.history[-1]]),
            "line start": float(text.history[-1] == 0),
        }
        codes = latest = text.history[-_SEARCHED:]
        for length in 1, 2, 3:
            if length > 1:
                codes = codes[:-1] * len(text.counts) + latest[length - 1 :]
            ordered, places = np.divmod(
                np.sort(codes * _SEARCHED + np.arange(len(codes))), _SEARCHED
            )
            repeated = places[1:][ordered[1:] == ordered[:-1]]
            for span in _RATED:
                rated = min(span, len(codes))
                repeats = np.count_nonzero(repeated >= len(codes) - rated)
                self.signals[f"repeats of {length} in {span}"] = 2 * repeats / (rated + 8)

    def mixed(self, weights: dict[str, float], own: Probs) -> Floats:
        """Return the weighted sum, with `own` added to the user's words.

        Its numbers are the base lexicon's, and then those of the user's words that are not there.
        """
        shared = self.text.shared
        own = sum((weights[name] * probs for name, probs in self.own.items()), own)
        probs = np.zeros(self._size + len(own), np.float32)
        term = np.empty(self._size, np.float32)
        for name, column in self.base.items():
            probs[: self._size] += np.multiply(column, weights[name], out=term)
        probs[np.where(shared >= 0, shared, self._size + np.arange(len(own)))] += own
        return probs
