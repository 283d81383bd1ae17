"""Turning words into the experts' requests: ids, tags, spelling, and when to forget."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import call

import numpy as np

from foreword.engine.alphabets.base import Alphabet, Encoded, Runner, Symbols
from foreword.engine.config.budget import STEPS, Budget
from foreword.engine.core.batcher import Batch, Keep
from foreword.engine.core.side_threads import LARGE, SideThread
from foreword.engine.core.tagger import Tagger
from foreword.engine.text.tokenise import Tokeniser
from foreword.protocol.messages import Close, Copy, Forget, Ids, Overhear, Read, Text, no_tags
from foreword.protocol.trees import Tree

_NO_TAGS, _NO_TEXT = no_tags(), Text()


class Encoder:
    """Holds the alphabet, the tagger and each stream's last word.

    `tokeniser` puts the spaces back between words, and is given only if an expert needs text.
    Otherwise, the new words of a large batch are spelt in the thread `speller`, if there is one.
    """

    def __init__(
        self,
        alphabet: Alphabet,
        tagger: Tagger | None,
        saved: Tree | None,
        speller: SideThread | None,
    ) -> None:
        self._alphabet, self._tagger, self._speller = alphabet, tagger, speller
        self.tokeniser: Tokeniser | None = None
        self.learnt: int = saved["learnt"] if saved else 0
        """How many tokens have been learnt."""
        self.overheard: int = saved["overheard"] if saved else 0
        """How many of those were only counted."""
        self._last_words: dict[int, str] = dict(saved["last_words"] if saved else ())

    def tags(self, stream: int, words: Symbols, given: Sequence[str], peek: bool = False) -> Ids:
        """Tag a stream's next words, where no tag is given. With `peek` the stream stays put."""
        return self._tagger.tag(stream, [*words], given, peek) if self._tagger else _NO_TAGS

    def written(self, stream: int, words: Symbols, peek: bool = False) -> list[str]:
        """Return a stream's next words as they were written, if an expert needs that."""
        if not (self.tokeniser and len(words)):
            return []
        written = self.tokeniser.written([*words], self._last_words.get(stream, "\n"))
        if not peek:
            self._last_words[stream] = words[-1]
        return written

    def describe(
        self,
        stream: int,
        words: Symbols,
        tags: Sequence[str] = (),
        spelt: bool = True,
        peek: bool = False,
    ) -> tuple[Ids, Text]:
        """Return the tags and the `Text` of a stream's next words, which are not being learnt."""
        text = _NO_TEXT
        if written := self.written(stream, words, peek):
            spelling = self._alphabet.encode(words, False, spelt).spelling
            text = Text(tuple(words), tuple(written), spelling)
        return self.tags(stream, words, tags, peek), text

    def requests(
        self, batch: Batch, budget: Budget
    ) -> Iterator[tuple[Read | Overhear, Encoded] | tuple[Forget, None]]:
        """Encode a batch, cutting it wherever something must be forgotten.

        So only the tokens decide when that happens, and not the size of a batch. A read's
        spelling is complete once `speller` has made the calls that it has by then. After a read
        that has `filled` the alphabet, let all threads catch up before asking for the next.
        """
        streams, edges = np.array(batch.streams, np.int64), np.array(batch.edges, np.int32)
        words, tags, learn = batch.words(), np.concatenate(batch.tags), batch.keep >= Keep.ALL
        period = budget.period if learn else sys.maxsize
        start, run = 0, self._runner(len(words))
        while True:
            due = start + period - self.learnt % period
            encoded = self._alphabet.encode(words[start:due], learn, batch.spelt, run)
            at = slice(start, stop := start + len(encoded.ids))
            if learn:
                self.learnt += stop - start
                self.overheard += (stop - start) * (batch.keep == Keep.COUNTS)
            text = _NO_TEXT
            if batch.written:
                text = Text(tuple(words[at]), tuple(batch.written[at]), encoded.spelling)
            ends = edges if stop - start == len(words) else edges.clip(start, stop)
            runs = streams, ends[1:] - ends[:-1], encoded.ids
            if batch.keep == Keep.COUNTS:
                yield Overhear(*runs, tags[at], text), encoded
            else:
                yield Read(*runs, learn, tags[at], text, batch.keep == Keep.STREAM), encoded
            if encoded.filled and (ids := self._alphabet.evict_if_full()) is not None:
                yield Forget(ids, 1.0), None
            if stop == due:
                share = 0.5 ** (1 / STEPS)
                self._alphabet.fade(share)
                yield Forget(np.empty(0, np.int32), share), None
            if stop == len(words):
                return
            start = stop

    def _runner(self, words: int) -> Runner:
        """Return what is to spell the new ones among so many words."""
        if self._speller:
            if words >= LARGE and not self.tokeniser:
                return partial(self._speller.start, None)
            self._speller.catch_up()
        return call

    def change(self, request: Copy | Close) -> None:
        """Follow a request that copies or closes a stream."""
        if self._tagger:
            self._tagger.states.change(request)
        if isinstance(request, Close):
            self._last_words.pop(request.stream, None)
        elif self.tokeniser:
            self._last_words[request.target] = self._last_words.get(request.source, "\n")

    def start_save(self) -> tuple[Tree, list[tuple[Tree, Callable[[], Tree]]]]:
        """Return its part of a snapshot, and each branch to fill in with its function."""
        last_words = [[*each] for each in self._last_words.items() if each[0] >= 0]
        counts = {"learnt": self.learnt, "overheard": self.overheard}
        tree: Tree = {"vocabulary": {}, "last_words": last_words} | counts
        copies = [(tree["vocabulary"], self._alphabet.save)]
        if self._tagger:
            tree["tagger"] = {}
            copies.append((tree["tagger"], self._tagger.save))
        return tree, copies
