"""Scores sentences through the engine, by KenLM's conventions, without learning from them."""

import itertools
import math
from collections.abc import Sequence
from contextlib import closing
from functools import cached_property, partial

import numpy as np

from foreword.engine.alphabets.vocabulary import Vocabulary
from foreword.engine.core.batcher import Keep
from foreword.engine.core.learner import Learner
from foreword.engine.core.pending import Pending
from foreword.engine.core.prefix_cache import Prefix, PrefixCache
from foreword.engine.core.scored import Scored
from foreword.engine.core.stream import Stream
from foreword.engine.sentences.record_perplexity import (
    RecordFigures,
    TokenScores,
    filter_figures,
    sums,
)
from foreword.engine.text.sentences import unwrapped
from foreword.engine.text.spans import Spans, codes_of
from foreword.engine.text.variants import Variants
from foreword.protocol.api import DEFAULT_STREAM
from foreword.protocol.messages import BREAK, LINE_END, UNKNOWN, Ids, Probs

Totals = tuple[Probs, Ids, Ids]
"""For each sentence: its log10 probability, its tokens, and how many of those are unknown."""

_BATCH = 1 << 14
"""Words in one request."""
_TOGETHER = 64
"""Sentences of a mixture that are scored side by side."""
_KEPT = 2000
"""Contexts of `advance` that keep a stream. Any other is read again."""


class SentenceScorer:
    """Each sentence is scored as if it came straight after the text that was learnt last."""

    def __init__(self, learner: Learner) -> None:
        self.learner, self._engine = learner, learner.engine
        self._settings = settings = learner.engine.settings
        self._only_ngrams = settings.pretokenized and settings.experts in (("kn",), ("arpa",))
        """If so, a line end leaves no context, and nor do more words than the order."""
        self.contexts = PrefixCache(_KEPT)
        """The forks of `advance`. Learning makes them stale."""
        self._variants: tuple[int, Variants] | None = None
        """How many tokens the model had learnt when its variants were counted, and those."""

    @property
    def order(self) -> int:
        return self._engine.experts.order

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
            return self.learner.empty.context(text), bos
        tokens = self._engine.vocabulary.tokeniser().feed(text + "\n").words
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

    def _start(self, bos: bool, words: Sequence[str] = ()) -> Stream:
        """Return a fork with the latest caches that has read `words`, after a sentence's start."""
        stream = self.learner.stream(DEFAULT_STREAM).next_line().tokens
        if not (bos and self._settings.pretokenized):
            stream.interrupt()
            if bos:
                stream.read(["\n"], Keep.CONTEXT)
        self._read(stream, words, False)
        return stream

    def _read(self, stream: Stream, words: Sequence[str], spelling: bool) -> list[Pending[Scored]]:
        pieces = (words[start : start + _BATCH] for start in range(0, len(words), _BATCH))
        return [stream.read(each, Keep.CONTEXT, spelt=spelling) for each in pieces]

    def _log10(self, logs: list[Probs], words: Sequence[str], spelling: bool) -> Probs:
        """Join natural logs as log10, and add any spelling that a closed vocabulary left out."""
        joined: Probs = np.concatenate([[], *logs]) / math.log(10)
        return joined + self._spellings(words) if spelling and self._settings.vocabulary else joined

    def _log_probs(self, stream: Stream, words: Sequence[str], spelling: bool) -> Probs:
        logs = [each.result().mixture for each in self._read(stream, words, spelling)]
        return self._log10(logs, words, spelling)

    def log_probs(self, words: Sequence[str], bos: bool, spelling: bool) -> Probs:
        """Return the log10 probability of each word of a sentence."""
        with closing(self._start(bos)) as stream:
            return self._log_probs(stream, words, spelling)

    def next_probs(self, words: Sequence[str], bos: bool) -> Probs:
        """Return the distribution of the word after the start of a sentence."""
        with closing(self._start(bos, words)) as stream:
            return _distribution(stream)

    def sample(
        self, words: Sequence[str], most: int, temperature: float, rng: np.random.Generator
    ) -> str:
        """Draw known words from the start of a sentence to its end."""
        drawn = list[str]()
        with closing(self._start(True, words)) as stream:
            while len(drawn) < most:
                logs = np.log(_distribution(stream)[UNKNOWN + 1 :])
                # The largest after Gumbel noise is a draw from the softmax.
                word = 1 + int(np.argmax(logs + temperature * rng.gumbel(size=len(logs))))
                if word == LINE_END:
                    break
                drawn.append(self._engine.vocabulary.words[word])
                stream.read(drawn[-1:], Keep.CONTEXT)
        tokeniser = self._engine.alphabet.tokeniser()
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
        engine, streams = self._engine, [self._start(bos) for _, bos in sentences]
        engine.batch, pending = _BATCH, list[Pending[Scored]]()
        try:
            for stream, (words, _) in zip(streams, sentences, strict=True):
                pending += self._read(stream, words, spelling)
            scored = [each.result() for each in pending]
        finally:
            engine.batch = None
        for stream in streams:
            stream.close()
        words = [word for some, _ in sentences for word in some]
        experts, codes = self._settings.experts, codes_of(words)
        table = next((experts.index(each) for each in ("kn", "arpa") if each in experts), None)
        logs = fixed = self._log10([each.mixture for each in scored], words, spelling)
        if table is not None:
            fixed = self._log10([each.experts[:, table] for each in scored], words, spelling)
        unknown = (engine.vocabulary.ids(words) == UNKNOWN) | (codes == codes_of(["<unk>"])[0])
        lengths = np.array([len(some) for some, _ in sentences], np.int32)
        return TokenScores(codes, logs, fixed, unknown, lengths)

    def advance(self, context: Prefix, word: str, spelling: bool) -> tuple[float, Prefix]:
        """Return a word's log10 probability and the context after it.

        A context is words, after a line end if they start a sentence.
        """
        bos, after = context[:1] == ("\n",), (*context, word)
        fork = self.contexts.get(context, partial(self._start, bos, context[bos:])).fork()
        log = float(self._log_probs(fork, [word], spelling)[0])
        if self._only_ngrams:
            after = ("\n",) if word == "\n" else after[max(len(after) - self.order + 1, 0) :]
        if self.contexts.get(after, lambda: fork) is not fork:
            fork.close()
        return log, after


def _distribution(stream: Stream) -> Probs:
    forecast = stream.predict(None).result()
    assert forecast
    return forecast.probs
