"""The Predictor's use of a pretrained transformer, which takes one pass for each word.

A word gets the probability of its first piece. The words that start with one piece share it as the
other columns rate them, so the user's own words and habits count there too.
"""

from functools import lru_cache
from pathlib import Path

import numpy as np

from foreword.engine.suggest.columns import Columns, peak
from foreword.engine.suggest.document import window
from foreword.engine.suggest.lexicon import Lexicon, Numbers
from foreword.engine.suggest.user_text import UserText
from foreword.engine.suggest.words import GAP
from foreword.protocol.errors import InputError
from foreword.protocol.messages import Floats
from foreword.workers.pretrained.transformer import Transformer

_LEAST_CONTEXT = 400  # Characters that the transformer reads, if the text has that many.
_MOST_CONTEXT = 2000
_CACHE_BYTES = 128 * 10**6
_OTHER_CASE = 0.3
"""The weight of a word's capitalised form, against 1 for its plain one, in sharing a piece."""


class PretrainedWords:
    """Turns the next piece's distribution into columns over the words of a mixture."""

    def __init__(self, folder: Path, lexicon: Lexicon) -> None:
        try:
            self._transformer = Transformer(folder, "auto", _CACHE_BYTES)
        except InputError as error:
            raise InputError(f"{folder}: {error}") from error
        self._lexicon = lexicon
        self._not_blank = np.array([bool(each.strip()) for each in self._transformer.pieces.bytes])
        """Which pieces have text. A lone space mostly starts a number, so no word shares it."""
        self._base_firsts = self._firsts(lexicon.keys)
        self._own_firsts = lru_cache(1 << 16)(lambda key: self._firsts([key]))

    def _firsts(self, keys: list[str]) -> Numbers:
        """Return four rows of first pieces: after a space or a newline, plain or capitalised."""
        forms = [*keys, *map(str.capitalize, keys)]
        pieces = self._transformer.pieces
        return np.array([pieces.firsts(forms, before) for before in " \n"]).reshape(4, -1)

    def _next_piece(self, text: str) -> Floats:
        """Return the distribution of the piece after a text, less its last space."""
        transformer = self._transformer
        read = window(text, _LEAST_CONTEXT, _MOST_CONTEXT).removesuffix(" ").replace(GAP, "0")
        pieces = transformer.start, *transformer.pieces.cut(read)
        return transformer.after(pieces[-transformer.longest :])

    def _words(self, user: UserText, size: int) -> tuple[Numbers, Numbers]:
        """Return the numbers of a mixture's words, and their first pieces."""
        if new := self._lexicon.keys[self._base_firsts.shape[1] : size]:
            self._base_firsts = np.hstack([self._base_firsts, self._firsts(new)])
        only_own = np.flatnonzero((user.shared < 0) & user.are_words)
        own_firsts = (self._own_firsts(user.key(each)) for each in only_own.tolist())
        rows = slice(2 if user.written.endswith(" ") else 4)
        firsts = np.hstack([each[rows] for each in (self._base_firsts[:, 1:], *own_firsts)])
        return np.append(np.arange(1, size), size + only_own), firsts

    def _shared_out(self, text: str, firsts: Numbers, rated: Floats) -> Floats:
        """Share each piece that may follow `text` among its words, as they are rated."""
        pieces = self._next_piece(text) * self._not_blank
        claims = np.resize([1.0, _OTHER_CASE], len(firsts))[:, None] * rated
        rivals = np.bincount(firsts.ravel(), claims.ravel(), len(pieces))
        probs: Floats = (claims * (pieces / (rivals + 1e-30))[firsts]).sum(axis=0)
        return probs

    def columns(
        self, others: Floats, columns: Columns
    ) -> tuple[dict[str, Floats], dict[str, float]]:
        """Return columns and signals, given the mixture of `columns`."""
        user = columns.text
        numbers, firsts = self._words(user, len(others) - len(user.shared))
        rated = others[numbers]
        shared_out = self._shared_out(user.written, firsts, rated)
        blend = np.sqrt(shared_out * rated)
        totals = float(shared_out.sum()), float(rated.sum())
        agreement = float(blend.sum()) / (np.sqrt(totals[0] * totals[1]) + 1e-30)
        blend *= np.mean(totals) / (blend.sum() + 1e-30)
        found = {"others/all": others}
        for name, probs in ("pretrained/pieces", shared_out), ("others+pretrained/blend", blend):
            found[name] = np.zeros(len(others), np.float32)
            found[name][numbers] = probs
            found[name][0] = max(1 - probs.sum(), 0)
        signals = peak("pretrained", shared_out) | peak("others", rated)
        return found, signals | {"pretrained agreement": agreement, "pretrained words": totals[0]}
