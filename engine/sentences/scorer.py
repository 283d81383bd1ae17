"""Scores sentences through the engine, by KenLM's conventions, without learning from them."""

import itertools
import math
from collections import OrderedDict
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from foreword.engine.alphabets.vocabulary import Vocabulary
from foreword.engine.core.mixer import Forecast, Mixed
from foreword.engine.core.scored import Scored
from foreword.engine.core.streams import Learner
from foreword.engine.sentences.record_perplexity import (
    RecordFigures,
    TokenScores,
    filter_figures,
    sums,
)
from foreword.engine.text.sentences import unwrapped
from foreword.engine.text.spans import Spans, codes_of
from foreword.engine.text.tokenise import new_tokeniser
from foreword.engine.text.variants import Variants
from foreword.protocol.api import DEFAULT_STREAM
from foreword.protocol.messages import BREAK, LINE_END, UNKNOWN, Ids, Probs

Totals = tuple[Probs, Ids, Ids]
"""For each sentence: its log10 probability, its tokens, and how many of those are unknown."""

SCRATCH = -1
_BATCH, _TOGETHER = 1 << 14, 64
"""Words in one request, and sentences of a mixture that are scored side by side."""
_KEPT = 2000
"""Contexts of `advance` that keep a stream. Any other is read again."""
_FIRST_KEPT = -(1 << 20)


class SentenceScorer:
    """Each sentence is scored as if it came straight after the text that was learnt last."""

    def __init__(self, learner: Learner) -> None:
        self.learner, self._engine = learner, learner.engine
        self._settings = settings = learner.engine.settings
        self._only_ngrams = settings.pretokenized and settings.experts in (("kn",), ("arpa",))
        """If so, a line end leaves no context, and nor do more words than the order."""
        self._kept, self._numbers = OrderedDict[tuple[str, ...], int](), itertools.count()
        self._variants: tuple[int, Variants] | None = None
        """With how many tokens the model had learnt when they were counted."""

    @property
    def order(self) -> int:
        return max((each.order for each in self._engine.experts.ngrams), default=1)

    def knows(self, word: str) -> bool:
        return bool(self._engine.vocabulary.ids([word])[0] != UNKNOWN)

    def words(
        self, text: str, bos: bool, eos: bool | None, spelling: bool
    ) -> tuple[list[str], bool]:
        """Return the text's tokens as KenLM would take them, and whether they start a sentence.

        With None for `eos` it is a context, whose last token is yet to get its space.
        """
        text = self.learner.masks.hide(text.rstrip("\r\n").replace("\n", " "))
        if not self.knows("<s>"):  # Or else the model has learnt the markers as words.
            text, started, ended = unwrapped(text)
            bos, eos = bos or started, ended or eos
        if not self._settings.pretokenized and eos is None:
            return self.learner.context(text), bos
        tokens = new_tokeniser(self._settings.pretokenized).feed(text + "\n").words
        return self.as_scored(tokens[: None if eos else -1], spelling), bos

    def as_scored(self, tokens: Sequence[str], spelling: bool) -> list[str]:
        """Put a line end for </s>, and without `spelling`, a learnt <unk> for unknown words."""
        words, stand_in = [*tokens], not spelling and self.knows("<unk>")
        for t in np.flatnonzero(self._engine.vocabulary.ids(words) == UNKNOWN).tolist():
            if words[t] == "</s>":
                words[t] = "\n"
            elif stand_in:
                words[t] = "<unk>"
        return words

    def _start(self, stream: int, bos: bool) -> None:
        """Make a scratch stream that has the latest caches, at a sentence's start or nowhere."""
        self.learner.scratch(DEFAULT_STREAM, stream)
        if not (bos and self._settings.pretokenized):
            self._engine.score(stream, ["\n"] if bos else [], True, None)

    def _read(self, stream: int, words: Sequence[str], spelling: bool) -> Probs:
        results = list[Mixed]()
        for start in range(0, len(words), _BATCH):
            batch = words[start : start + _BATCH]
            self._engine.score(stream, batch, False, results.append, spelling)
        self._engine.drain()
        logs: Probs = np.log10(np.concatenate([[], *(each.mixture for each in results)]))
        if spelling:
            logs += self._spellings(words)
        return logs

    def log_probs(self, words: Sequence[str], bos: bool, spelling: bool) -> Probs:
        """Return log10 probabilities, and leave the stream `SCRATCH` after the words."""
        self._start(SCRATCH, bos)
        return self._read(SCRATCH, words, spelling)

    def next_probs(self) -> Probs:
        """Return the distribution of the next word of `SCRATCH`."""
        results: list[Forecast | None] = []
        self._engine.predict(SCRATCH, [], results.append)
        self._engine.drain()
        assert results[0]
        return results[0].mixture

    def sample(self, most: int, temperature: float, rng: np.random.Generator) -> str:
        """Draw known words from `SCRATCH` on, to the end of the sentence."""
        drawn = list[str]()
        while len(drawn) < most:
            logs = np.log(self.next_probs()[UNKNOWN + 1 :])
            # The largest after Gumbel noise is a draw from the softmax.
            word = 1 + int(np.argmax(logs + temperature * rng.gumbel(size=len(logs))))
            if word == LINE_END:
                break
            drawn.append(self._engine.vocabulary.words[word])
            self._engine.score(SCRATCH, drawn[-1:], False, None)
        tokeniser = new_tokeniser(self._settings.pretokenized)
        return tokeniser.separator.join(tokeniser.show(drawn)).lstrip(" ")

    def spelling(self, word: str) -> float:
        """Return the log10 probability of a word's spelling, or 0 if it is known."""
        return float(self._spellings([word])[0])

    def _spellings(self, words: Sequence[str]) -> Probs:
        vocabulary = self._engine.vocabulary
        if self._settings.vocabulary is None:
            return vocabulary.encode(words, learn=False).spelling / math.log(10)
        logs, places = np.zeros(len(words)), np.flatnonzero(vocabulary.ids(words) == UNKNOWN)
        logs[places] = self._opened.encode([words[t] for t in places.tolist()], False).spelling
        return logs / math.log(10)

    @cached_property
    def _opened(self) -> Vocabulary:
        """A closed vocabulary's words in an open one, which learns to spell from them."""
        return Vocabulary(given=[*self._engine.vocabulary.words[LINE_END + 1 :], "<unk>"])

    def lengths(self, words: Sequence[str], bos: bool) -> Sequence[int]:
        """Return the length of the longest n-gram that the model has for each word."""
        ids = np.append(np.int32(LINE_END if bos else BREAK), self._engine.vocabulary.ids(words))
        return self._engine.experts.matches(ids)[1:]

    def lines(self, text: str, bos: bool, eos: bool, spelling: bool) -> Totals:
        """Score each line of a text, which ends with a line end, as a sentence of its own."""
        scores = self._token_scores(text, bos, eos, spelling)
        unknown = sums(scores.unknown, scores.lengths).astype(np.int32)
        return sums(scores.logs, scores.lengths), scores.lengths, unknown

    def records(self, text: str, sentences: Ids, spelling: bool) -> RecordFigures:
        """Return a filter's figures for records that each take so many of a text's lines."""
        tokens = self.learner.totals.tokens
        if not self._variants or tokens > 1.01 * self._variants[0]:
            words, counts = self._engine.vocabulary.words, self._engine.word_counts()
            self._variants = tokens, Variants(words, counts)
        folded = self._variants[1].fold(text)
        return filter_figures(self._token_scores(folded, True, True, spelling), sentences)

    def _token_scores(self, text: str, bos: bool, eos: bool, spelling: bool) -> TokenScores:
        plain = bos and eos and "s>" not in text and "\ufeff" not in text
        if self._only_ngrams and plain and (spans := Spans.of(self.learner.masks.hide(text))):
            return self._in_bulk(spans, spelling)
        lines = (each.removeprefix("\ufeff") for each in text.split("\n")[:-1])
        sentences = (self.words(each, bos, eos, spelling) for each in lines)
        parts = []
        while some := [*itertools.islice(sentences, _TOGETHER)]:
            parts.append(self._side_by_side(some, spelling))
        return TokenScores(*map(np.concatenate, zip(*parts, strict=True)))

    def _in_bulk(self, spans: Spans, spelling: bool) -> TokenScores:
        ids, codes = self._engine.vocabulary.ids(spans), spans.codes.copy()
        (stand_in,), ends = codes_of(["<unk>"]), np.flatnonzero(ids == LINE_END) + 1
        unknown = (ids == UNKNOWN) | (codes == stand_in)
        if not spelling:
            spans.codes[unknown] = stand_in
        logs = self.log_probs(spans, True, spelling)
        return TokenScores(codes, logs, logs, unknown, np.diff(ends, prepend=0).astype(np.int32))

    def _side_by_side(self, sentences: list[tuple[list[str], bool]], spelling: bool) -> TokenScores:
        """Score sentences in one batch, each in a stream of its own."""
        engine, results = self._engine, [list[Scored]() for _ in sentences]
        streams = range(SCRATCH - len(sentences), SCRATCH)
        for stream, (_, bos) in zip(streams, sentences, strict=True):
            self._start(stream, bos)
        engine.batch, engine.charges_spelling = _BATCH, spelling
        try:
            for stream, (words, _), scores in zip(streams, sentences, results, strict=True):
                for start in range(0, len(words), _BATCH):
                    engine.read(stream, words[start : start + _BATCH], False, scores.append)
            for stream in streams:
                engine.close(stream)
            engine.drain()
        finally:
            engine.batch = None
        words = [word for some, _ in sentences for word in some]
        experts, codes = self._settings.experts, codes_of(words)
        table = next((experts.index(each) for each in ("kn", "arpa") if each in experts), None)
        scored = [each for scores in results for each in scores]
        logs = np.concatenate([[], *(each.mixture for each in scored)])
        fixed = (
            logs if table is None else np.concatenate([[], *(e.experts[:, table] for e in scored)])
        )
        spelt = self._spellings(words) if spelling and self._settings.vocabulary else 0
        unknown = (engine.vocabulary.ids(words) == UNKNOWN) | (codes == codes_of(["<unk>"])[0])
        lengths = np.array([len(some) for some, _ in sentences], np.int32)
        return TokenScores(
            codes, logs / math.log(10) + spelt, fixed / math.log(10) + spelt, unknown, lengths
        )

    def advance(
        self, context: tuple[str, ...], word: str, spelling: bool
    ) -> tuple[float, tuple[str, ...]]:
        """Return a word's log10 probability and the context after it.

        A context is words, after a line end if they start a sentence.
        """
        stream = self._kept.get(context)
        if stream is None:
            bos = context[:1] == ("\n",)
            self._start(stream := self._keep(context), bos)
            self._read(stream, context[bos:], False)
        self._kept.move_to_end(context)
        after = (*context, word)
        if self._only_ngrams:
            after = ("\n",) if word == "\n" else after[max(len(after) - self.order + 1, 0) :]
        target = SCRATCH if after in self._kept else self._keep(after)
        self._engine.copy(stream, target)
        return float(self._read(target, [word], spelling)[0]), after

    def _keep(self, context: tuple[str, ...]) -> int:
        if len(self._kept) >= _KEPT:
            self._engine.close(self._kept.popitem(last=False)[1])
        return self._kept.setdefault(context, _FIRST_KEPT - next(self._numbers))

    def drop_contexts(self) -> None:
        """Close the streams of `advance`. Learning makes them stale, and they are not saved."""
        while self._kept:
            self._engine.close(self._kept.popitem()[1])
