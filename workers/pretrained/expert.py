"""The `pretrained` expert: whole-word probabilities from a frozen transformer."""

from collections.abc import Iterator, Sequence

import numpy as np

from foreword.protocol.errors import InputError
from foreword.protocol.expert import Expert, ExpertContext, TokenBatch
from foreword.protocol.messages import Forget, Scores
from foreword.protocol.trees import Tree
from foreword.workers.pretrained.corrector import PERIOD, Corrector
from foreword.workers.pretrained.known_words import KnownWords
from foreword.workers.pretrained.lattice import Lattice, advanced, shortened
from foreword.workers.pretrained.piece_tree import PieceTree
from foreword.workers.pretrained.settings import PretrainedSettings
from foreword.workers.pretrained.transformer import Transformer, use_all_cores
from foreword.workers.pretrained.weights import digest, locate
from foreword.workers.pretrained.word_ends import Ending, follow

NODES = 384
"""Pieces in one pass. Each has a row of logits, so this bounds the memory."""
_SIGNALS = 3


class PretrainedExpert(Expert):
    """Scores words by their text, so it needs no speller. Only its corrections learn."""

    def __init__(self, settings: PretrainedSettings, context: ExpertContext) -> None:
        folder = locate(settings.name)
        if context.in_worker:
            use_all_cores()
        try:
            self.transformer = Transformer(folder, context.device, settings.cache_mb * 10**6)
        except InputError as error:
            raise InputError(f"{settings.name}: {error}") from error
        self.device = self.transformer.device
        self._name, self._digest = settings.name, digest(folder)
        self._window = min(settings.window, self.transformer.longest)
        self._stride = min(32, self._window // 5)
        """The most bytes in one step. It may add twice as many pieces, with those unsettled."""
        self._pretokenized = context.pretokenized
        self._known = KnownWords(self.transformer.pieces, context.words)
        self._corrector, self._adapts = Corrector(self.transformer, settings.recall), settings.adapt
        self._fresh = Lattice((self.transformer.start,))
        self._streams: dict[int, Lattice] = {}

    def score(self, batch: TokenBatch, learn: bool) -> Scores:
        logs = np.zeros(len(batch.ids))
        signals = np.zeros((len(batch.ids), _SIGNALS), np.float32)
        for stream, part in batch.runs():
            for tree, owners in self._trees(stream, batch.text.written[part], logs[part]):
                tree.evaluate(self._corrector)
                totals, rows = zip(*map(tree.summary, range(len(tree.lattices))), strict=True)
                for step, (token, starts_token) in enumerate(owners):
                    logs[part][token] += totals[step + 1] - totals[step]
                    if starts_token:
                        signals[part][token] = rows[step]
                if learn and self._adapts:
                    tree.teach(self._corrector)
        if learn:
            self._known.learn(batch.ids, batch.text.words)
        return Scores(batch.spelt(logs), signals)

    def _trees(
        self, stream: int, tokens: Sequence[str], logs: np.ndarray
    ) -> Iterator[tuple[PieceTree, list[tuple[int, bool]]]]:
        """Move a stream through tokens, and yield the trees of the steps that it takes.

        With each comes, for each step, its token and whether it starts that token. The cost of
        where the tokens end is added to `logs`.
        """
        lattice = self._streams.get(stream, self._fresh)
        pieces = self.transformer.pieces
        tree, owners = PieceTree(pieces, lattice), list[tuple[int, bool]]()
        for number, token in enumerate(tokens):
            ending, log = follow(token, lattice.ending, self._pretokenized)
            text = token.encode()
            if pieces.encode(text) is None:  # Some byte has no piece, so it is passed over.
                logs[number] = -np.inf
                continue
            logs[number] += log
            for start in range(0, len(text), self._stride):
                stop = start + self._stride
                reached = ending if stop >= len(text) else Ending()
                lattice = advanced(pieces, lattice, text[start:stop], reached, self._stride)
                tree.add(lattice)
                owners.append((number, start == 0))
                # Sliding before the next token is seen gives every token the same context.
                full = lattice.length + 2 * self._stride > self._window
                if full or len(tree) >= NODES or len(owners) + self._corrector.steps >= PERIOD:
                    yield tree, owners
                    if full:
                        lattice = self._slide(stream, lattice)
                    tree, owners = PieceTree(pieces, lattice), []
        if owners:
            yield tree, owners
        self._streams[stream] = lattice

    def _slide(self, stream: int, lattice: Lattice) -> Lattice:
        """Keep the later half of a full window."""
        if stream >= 0:  # A fork shares its cache with the stream that it was copied from.
            self.transformer.release(lattice.context)
        return shortened(lattice, self._window // 2)

    def predict(self, stream: int) -> Scores:
        """Estimate each known word's probability by its first piece, which takes one pass."""
        lattice = self._streams.get(stream, self._fresh)
        tree = PieceTree(self.transformer.pieces, lattice)
        tree.evaluate(self._corrector)
        probs = self._known.distribution(tree.next_pieces(), lattice.ending.kind)
        return Scores(probs[:, None], np.array([tree.summary(0)[1]], np.float32))

    def count_only(self, batch: TokenBatch) -> None:
        """Keep up with the text without running the transformer."""
        for stream, part in batch.runs():
            for _ in self._trees(stream, batch.text.written[part], np.zeros(len(batch.ids))):
                pass
        self._known.learn(batch.ids, batch.text.words)

    def copy_stream(self, source: int, target: int) -> None:
        self._streams[target] = self._streams.get(source, self._fresh)

    def close_stream(self, stream: int) -> None:
        self._streams.pop(stream, None)

    def forget(self, request: Forget) -> None:
        self._known.forget(request)
        self._corrector.fade(request.share)

    def save(self) -> Tree:
        """Save all but the weights, which are named by their digest, and the cache."""
        streams = [[number, each.save()] for number, each in self._streams.items() if number >= 0]
        learnt = {"known": self._known.save()} | self._corrector.save()
        return learnt | {"digest": self._digest, "streams": streams}

    def load(self, tree: Tree) -> None:
        if tree["digest"] != self._digest:
            raise InputError(
                f"{self._name}: has other weights than when this model was saved: restore them, "
                "or go on without it with --drop-experts pretrained"
            )
        self._known.load(tree["known"])
        self._corrector.load(tree)
        self._streams = {number: Lattice.load(each) for number, each in tree["streams"]}
