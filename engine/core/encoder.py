"""Turning words into the experts' requests: ids, tags, spelling, and when to forget."""

import sys
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from foreword.engine.alphabets.vocabulary import Encoded, Vocabulary
from foreword.engine.config.budget import STEPS, Budget
from foreword.engine.core.batcher import Batch
from foreword.engine.core.tagger import Tagger
from foreword.engine.text.tokenise import Tokeniser
from foreword.protocol.messages import Close, Copy, Forget, Ids, Read, Request, Text, no_tags
from foreword.protocol.trees import Tree


class Encoder:
    """Holds the vocabulary, the tagger and each stream's last word.

    `tokeniser` puts the spaces back between words, and is given only if an expert needs text.
    """

    def __init__(self, vocabulary: Vocabulary, tagger: Tagger | None, saved: Tree | None) -> None:
        self.vocabulary, self._tagger = vocabulary, tagger
        self.tokeniser: Tokeniser | None = None
        self.learnt: int = saved["learnt"] if saved else 0
        """How many tokens have been learnt."""
        self._last_words: dict[int, str] = dict(saved.get("last_words", ())) if saved else {}

    def tags(
        self, stream: int, words: Sequence[str], given: Sequence[str], peek: bool = False
    ) -> Ids:
        """Tag a stream's next words, where no tag is given. With `peek` the stream stays put."""
        if not (tagger := self._tagger):
            return no_tags()
        return tagger.tag(
            tagger.trails.spare(stream) if peek else tagger.trails[stream], words, given
        )

    def written(self, stream: int, words: Sequence[str], peek: bool = False) -> list[str]:
        """Return a stream's next words as they were written, if an expert needs that."""
        if not (self.tokeniser and words):
            return []
        written = self.tokeniser.written([*words], self._last_words.get(stream, "\n"))
        if not peek:
            self._last_words[stream] = words[-1]
        return written

    def text(self, stream: int, words: Sequence[str], spelt: bool, peek: bool = False) -> Text:
        """Return the `Text` of words that are not being learnt."""
        if not (written := self.written(stream, words, peek)):
            return Text()
        spelling = self.vocabulary.encode(words, False).spelling if spelt else np.zeros(len(words))
        return Text(tuple(words), tuple(written), spelling)

    def requests(
        self, batch: Batch, budget: Budget, spelt: bool
    ) -> Iterator[tuple[Read, Encoded] | tuple[Forget, None]]:
        """Encode a batch, cutting it wherever something must be forgotten.

        So only the tokens decide when that happens, and not the size of a batch.
        """
        streams, edges = np.array(batch.streams, np.int64), np.array(batch.edges)
        tags = np.concatenate(batch.tags)
        period = budget.period if batch.learn else sys.maxsize
        start = 0
        while True:
            due = start + period - self.learnt % period
            encoded = self.vocabulary.encode(batch.words[start:due], batch.learn, spelt=spelt)
            stop = start + len(encoded.ids)
            if batch.learn:
                self.learnt += stop - start
            text = Text()
            if batch.written:
                words, written = batch.words[start:stop], batch.written[start:stop]
                text = Text(tuple(words), tuple(written), encoded.spelling * spelt)
            lengths = np.diff(edges.clip(start, stop)).astype(np.int32)
            yield Read(streams, lengths, encoded.ids, batch.learn, tags[start:stop], text), encoded
            if encoded.filled:
                yield Forget(self.vocabulary.evict(), 1.0), None
            if stop == due:
                share = 0.5 ** (1 / STEPS)
                self.vocabulary.fade(share)
                yield Forget(np.empty(0, np.int32), share), None
            if stop == len(batch.words):
                return
            start = stop

    def change(self, request: Request) -> None:
        """Follow a request that copies or closes a stream."""
        if self._tagger:
            self._tagger.trails.change(request)
        if isinstance(request, Copy) and self.tokeniser:
            self._last_words[request.target] = self._last_words.get(request.source, "\n")
        elif isinstance(request, Close):
            self._last_words.pop(request.stream, None)

    def start_save(self) -> tuple[Tree, list[tuple[Tree, Callable[[], Tree]]]]:
        """Return its part of a snapshot, and each branch to fill in with its function."""
        tree: Tree = {"vocabulary": {}, "learnt": self.learnt}
        if self.tokeniser:
            tree["last_words"] = [list(each) for each in self._last_words.items()]
        copies = [(tree["vocabulary"], self.vocabulary.save)]
        if self._tagger:
            tree["tagger"] = {}
            copies.append((tree["tagger"], self._tagger.save))
        return tree, copies
