"""Words such as j'ai and l'école, which wordfreq lists only as their two parts."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from foreword.engine.suggest.folding import plain

_ANY_WORD, _VERB = "word (?!.*[sx]$)|verb |infinitive ", "infinitive |verb "
_RULES = {
    "ca": dict.fromkeys(["d", "l", "m", "n", "s", "t"], ""),
    "fr": {
        "c": "(?!)",
        "j": "verb .*(?:e|[^enâî]s|iens|ai)$",
        "l": _ANY_WORD,
        "d": "word |infinitive ",
        "s": "infinitive |verb (?!.*(?:ez|ons|ai|s)$|avai|aur|ayant)",
        "qu": "word |infinitive ",
        **dict.fromkeys(["m", "n", "t"], _VERB),
        **dict.fromkeys(["jusqu", "lorsqu", "puisqu"], "(?!)"),
    },
    "it": {
        "c": "(?!)",
        "d": "word ",
        "un": "word .*(?:a|one|tà|[an]te|ale)$",
        **dict.fromkeys(["all", "dall", "dell", "l", "nell", "quest", "sull"], "word (?!.*i$)"),
    },
}
"""For each elided form, a pattern for the kind and the spelling of the words that may follow it."""
_has_mute_h = re.compile(
    "h(?:a(?:bi|leine|llu|meçon|rmon|ït)|e(?:bdo|ct|nri|rb|rm|ur(?!t)|xa)|é(?:b|gé|l[èi]|m|r[éi]|roï|si|t)"
    "|i(?:ber|er$|lar|nd|ppo|ron|sp|st|ver)|o(?:lo|m(?!a)|nn|no|r[im]|rlo|rr|sp|st)|ô|u(?:il|iss|ît|m)|y)"
).match
"""Whether a French word's h lets the word before it be elided. That of la honte does not."""
_ALSO_WORDS = "un"
_GRAMMATICAL = 150
"""So many of the commonest words follow an elided form only if the sample has them there."""
_JOINED = 12_000  # So many of the commonest words are also listed with their elided forms.
_UNSEEN = 0.4  # The share of an elided form's uses that goes to words that the sample lacks there.
_LEAST_ALONE = 0.03  # The least share of a word's uses that is left to it without an elided form.


def elided_forms(code: str) -> list[str]:
    """Return the entries of wordfreq's list that are no words without what follows them."""
    return [each for each in _RULES.get(code, ()) if each != _ALSO_WORDS]


class Elisions:
    """Tells which words may follow each of a language's elided forms."""

    def __init__(self, code: str, lemmas: Mapping[str, str], sample: Counter[str]) -> None:
        self._rules = {head: re.compile(rule).match for head, rule in _RULES[code].items()}
        self._code, self._lemmas, self._sample = code, lemmas, sample
        ending = "aient" if code == "fr" else "avano"  # Only verbs have forms that end so.
        self._verbs = {lemmas[word] for word in lemmas if word.endswith(ending)}

    def _described(self, key: str) -> str:
        """Return a word after its kind, for the rules. A participle is no verb for them."""
        lemma = self._lemmas.get(key)
        if lemma not in self._verbs or re.search("ée?s?$", key):
            return f"word {key}"
        return f"{'infinitive' if lemma == key else 'verb'} {key}"

    def allowed(self, keys: Sequence[str]) -> dict[str, NDArray[np.bool_]]:
        """Return for each elided form which of some words, commonest first, may follow it."""
        found = {head: np.zeros(len(keys), np.bool_) for head in self._rules}
        for rank, key in enumerate(keys):
            if plain(key[0]).startswith((*"aeiouhy",)) and "'" not in key:
                described = self._described(key)
                by_rule = rank >= _GRAMMATICAL and key[0] != "y" and len(key) > 2
                if self._code == "fr" and key[0] == "h" and not _has_mute_h(key):
                    by_rule = False
                for head, rule in self._rules.items():
                    found[head][rank] = f"{head}'{key}" in self._sample or bool(
                        by_rule and rule(described)
                    )
        return found

    def joined(self, shares: dict[str, float], of_forms: Mapping[str, float]) -> dict[str, float]:
        """Return a word list with its common elisions, given the elided forms' own shares."""
        keys = [*shares][:_JOINED]
        alone, joined = np.array([*shares.values()][:_JOINED]), dict[str, float]()
        taken = np.zeros(len(keys))
        for head, allowed in self.allowed(keys).items():
            if head not in of_forms or not allowed.any():
                continue
            seen = np.array([self._sample[f"{head}'{key}"] for key in keys])
            unseen = alone * allowed * (seen == 0)
            mixed = (1 - _UNSEEN) * seen / max(seen.sum(), 1)
            mixed += _UNSEEN * unseen / max(unseen.sum(), 1e-9)
            own = np.minimum(of_forms[head] * mixed, alone / np.where(seen, 1, 3))
            joined |= {f"{head}'{keys[each]}": own[each] for each in np.flatnonzero(own > 3e-8)}
            taken += own
        left = np.maximum(alone - taken, _LEAST_ALONE * alone)
        return shares | dict(zip(keys, left.tolist(), strict=True)) | joined
