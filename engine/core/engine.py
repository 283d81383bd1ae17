"""The one scoring loop: tokens to ids, ids to every expert, their answers to the mixer."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from foreword.engine.alphabets.vocabulary import Encoded, Vocabulary
from foreword.engine.config.budget import Budget
from foreword.engine.config.settings import Settings
from foreword.engine.core.batcher import Batch, OnScored
from foreword.engine.core.encoder import Encoder
from foreword.engine.core.expert_pool import ExpertPool
from foreword.engine.core.mixer import Forecast, Mixed, Mixer
from foreword.engine.core.mixer_queue import Callback, MixerQueue
from foreword.engine.core.scored import Scored
from foreword.engine.core.tagger import Tagger
from foreword.engine.text.tokenise import new_tokeniser
from foreword.protocol.messages import (
    BREAK,
    Close,
    Copy,
    CountOnly,
    Forget,
    Ids,
    Ping,
    Predict,
    Probs,
    Read,
    Request,
    Save,
    TrainBatch,
)
from foreword.protocol.trees import Tree

if TYPE_CHECKING:
    from foreword.engine.core.supervisor import Supervisor

_PROBE = -1


class Engine:
    """The experts and their mixture, shared by any number of streams.

    Calls only queue work. It is done in their order, and each result is passed to its `done` by a
    later `pump`. Without a supervisor, every expert runs in this process, on the CPU.

    `waiting` is called now and then while a call blocks, and may raise to give up. A new model
    starts with `words` in its vocabulary, and with the experts' states in `prebuilt`.
    """

    def __init__(
        self,
        settings: Settings,
        supervisor: "Supervisor | None" = None,
        saved: Tree | None = None,
        waiting: Callable[[], None] = lambda: None,
        tagger: Tagger | None = None,
        words: Sequence[str] = (),
        prebuilt: Mapping[str, Tree] | None = None,
    ) -> None:
        self.settings = settings
        self.batch: int | None = None
        """If set, reads are gathered into one request of about this many words, until `flush`."""
        self.full = False
        """Whether the batch is complete, so that the next read would flush it."""
        self.in_flight = 0
        """Reads that have been sent and not answered."""
        self.charges_spelling = True
        """Whether a new word's score includes its spelling. KenLM's does not."""
        self.on_learnt: OnScored = None
        """Gets the scores of each whole batch that is learnt, before its readers get theirs."""
        self.vocabulary = Vocabulary(settings.vocabulary, words)
        if saved:
            self.vocabulary.load(saved["vocabulary"])
        states = saved["experts"] if saved else prebuilt or {}
        self.experts = ExpertPool(settings, supervisor, self.vocabulary, states)
        self._supervisor, self._waiting = supervisor, waiting
        self._gathered = Batch()
        self._encoder = Encoder(self.vocabulary, tagger, saved)
        if self.experts.reading_text:
            self._encoder.tokeniser = new_tokeniser(settings.pretokenized)
        self._apply(settings.budget)
        mixer = Mixer(self.experts.outputs, np.random.default_rng(settings.seed))
        if saved:
            mixer.load(saved["mixer"])
        self._queue = MixerQueue(mixer, self.experts.hosts)
        self._warm_up()
        for stream in {_PROBE, *(each for each in mixer.states if each < 0)}:
            self.close(stream)

    def _warm_up(self) -> None:
        """Score one word, which waits for every worker and loads all the kernels."""
        self.score(_PROBE, ["\0"], False, None)
        self.drain()
        if self._supervisor:
            self._supervisor.started = True

    def _apply(self, budget: Budget) -> None:
        self.vocabulary.limit(budget, self.word_counts())
        for model in self.experts.counting:
            if hasattr(model, "limit"):
                model.limit(budget, self.vocabulary.fixed)

    def limit(self, budget: Budget) -> None:
        """Keep to another budget from now on."""
        self.drain()
        self.settings = replace(self.settings, memory=budget.memory, half_life=budget.half_life)
        self._apply(budget)
        if self.vocabulary.full:
            self._submit(Forget(self.vocabulary.evict(), 1.0), None)

    @property
    def device(self) -> str:
        """Where the workers' experts run."""
        return self._supervisor.name if self._supervisor else "cpu"

    @property
    def all_experts_absent(self) -> bool:
        return all(host.absent for host in self.experts.hosts.values())

    @property
    def gathering(self) -> bool:
        return bool(self._gathered.streams)

    @property
    def room(self) -> int:
        """How many more words fill the batch. Batches end where the workers' learning steps do."""
        if not self.batch:
            return sys.maxsize
        return self.batch - (self._encoder.learnt + len(self._gathered.words)) % self.batch

    def read(
        self,
        stream: int,
        words: Sequence[str],
        learn: bool,
        done: OnScored,
        tags: Sequence[str] = (),
    ) -> None:
        """Score a stream's next words and, if `learn`, learn them. Negative streams are scratch.

        The tagger fills in the `tags` that are empty or not given.
        """
        if learn != self._gathered.learn or self.full:
            self.flush()
        self.full = len(words) >= self.room
        written, tag_ids = (
            self._encoder.written(stream, words),
            self._encoder.tags(stream, words, tags),
        )
        self._gathered.learn = learn
        self._gathered.add(stream, words, written, tag_ids, done)
        if not self.batch:
            self.flush()

    def flush(self) -> None:
        """Send the experts the words that have been gathered."""
        if not self.gathering:
            return
        batch, self._gathered = self._gathered, Batch()
        self.full = False
        self.in_flight += 1
        parts: list[Scored] = []
        requests = self._encoder.requests(batch, self.settings.budget, self.charges_spelling)
        for request, encoded in requests:
            self._submit(
                request, partial(self._collect, batch, parts, encoded) if encoded else None
            )

    def _collect(self, batch: Batch, parts: list[Scored], encoded: Encoded, mixed: Mixed) -> None:
        """Add the spelling to one part of a batch's scores, and deliver them after the last."""
        mixture = np.log(mixed.mixture) + encoded.spelling
        experts = mixture[:, None]
        if mixed.probs.shape[1] > 1:
            experts = np.log(mixed.probs)
            experts[encoded.unknown] += encoded.spelling[encoded.unknown, None]
        parts.append(Scored(encoded.unknown, mixture, experts, mixed.weights))
        if sum(len(each.mixture) for each in parts) == len(batch.words):
            self.in_flight -= 1
            scored = Scored.joined(parts)
            if batch.learn and self.on_learnt:
                self.on_learnt(scored)
            batch.deliver(scored)

    def score(
        self,
        stream: int,
        words: Sequence[str],
        apart: bool,
        done: Callable[[Mixed], None] | None,
        spelt: bool = True,
    ) -> None:
        """Score words without learning them or charging for spelling.

        If `apart`, a BREAK comes first, and has a row of the result. `spelt` says whether the
        caller will charge for spelling, which matters to an expert that spells by itself.
        """
        self.flush()
        words = ["", *words] if apart else words
        ids, tags = self.look_up(stream, words, ())
        ids[:apart] = BREAK
        text = self._encoder.text(stream, words, spelt)
        streams, lengths = np.array([stream], np.int64), np.array([len(ids)], np.int32)
        self._submit(Read(streams, lengths, ids, False, tags, text), done)

    def look_up(self, stream: int, words: Sequence[str], tags: Sequence[str]) -> tuple[Ids, Ids]:
        """Return the ids and tags of a scratch stream's next words."""
        return self.vocabulary.ids(words), self._encoder.tags(stream, words, tags)

    def count_only(self, stream: int, words: Sequence[str], tags: Sequence[str]) -> tuple[Ids, Ids]:
        """Count words without scoring them or changing neural weights. Return their ids and tags.

        No word is evicted meanwhile, so the ids stay valid.
        """
        self.flush()
        ids = self.vocabulary.encode(words, True, whole=True).ids
        tag_ids = self._encoder.tags(stream, words, tags)
        text = self._encoder.text(stream, words, spelt=False)
        self._train(CountOnly(stream, ids, tag_ids, text), {})
        return ids, tag_ids

    def train_batch(self, requests: Mapping[str, TrainBatch]) -> None:
        """Send each expert that is named its steps of a training pass."""
        self.flush()
        self._train(Ping(), requests)

    def _train(self, request: Request, instead: Mapping[str, Request]) -> None:
        def done(_: None) -> None:
            self.in_flight -= 1

        self.in_flight += 1
        self._submit(request, done, instead)

    def predict(
        self,
        stream: int,
        words: Sequence[str],
        done: Callable[[Forecast | None], None],
        tags: Sequence[str] = (),
        caches: bool = True,
    ) -> None:
        """Predict what would follow `words` in the stream. With no expert there, that is None.

        It goes ahead of a batch that is being gathered, unless that has some of the stream. Without
        `caches`, experts that only repeat learnt text are left out, if there are others.
        """
        if stream in self._gathered.streams:
            self.flush()
        caches = caches or len(self.experts.repeating) == len(self.settings.experts)
        known = self.vocabulary.words
        tag_ids = self._encoder.tags(stream, words, tags, peek=True)
        text = self._encoder.text(stream, words, spelt=True, peek=True)
        request = Predict(stream, self.vocabulary.ids(words), len(known), tag_ids, text=text)

        def named(forecast: Forecast | None) -> None:
            done(forecast and replace(forecast, words=known))

        self._submit(
            request, named, None if caches else dict.fromkeys(self.experts.repeating, Ping())
        )

    def word_counts(self) -> Probs:
        """Return each id's count, as nearly as the experts in this process know it. At least 1."""
        counts = np.ones(len(self.vocabulary))
        if counters := [each for each in self.experts.counting if hasattr(each, "counts")]:
            known = counters[-1].counts[: len(counts)]
            counts[: len(known)] = np.maximum(known, 1)
        return counts

    def copy(self, source: int, target: int) -> None:
        """Give stream `target` the context of `source`."""
        self.flush()
        self._submit(Copy(source, target), None)

    def close(self, stream: int) -> None:
        """Drop a stream's context."""
        self.flush()
        self._submit(Close(stream), None)

    def save(self, done: Callable[[Tree], None], lend: bool = True) -> Callable[[], None]:
        """Pass `done` the state as of this call, once every worker has got this far.

        It lacks what is in this process until the returned function has copied that. Another thread
        may do so, while the engine is asked for nothing but predictions. With `lend`, the count
        table is not copied until it next changes, and then only if the state is still held.
        """
        self.flush()
        own, copies = self._encoder.start_save()
        own["versions"] = self.experts.versions.copy()
        self._queue.add(Save(), lambda tree: done(tree | own))
        copies += self.experts.request_saves(lend)

        def copy() -> None:
            for branch, source in copies:
                branch.update(source())

        return copy

    def _submit(
        self, request: Request, done: Callback, instead: Mapping[str, Request] | None = None
    ) -> None:
        self._queue.add(request, done)
        self._encoder.change(request)
        self.experts.submit(request, instead)

    def pump(self) -> bool:
        """Pass on every result that is ready, and say if any was. A `done` must not call back."""
        if self._supervisor:
            self._supervisor.attend()
        return self._queue.pump()

    def wait(self, in_flight: int) -> None:
        """Block until at most so many reads are unanswered, and no worker is too far behind."""
        workers = self._supervisor
        self._block(lambda: self.in_flight <= in_flight and (not workers or workers.has_room))

    def drain(self) -> None:
        """Block until all the work is done."""
        self.flush()
        self._block(lambda: not self._queue)

    def _block(self, finished: Callable[[], bool]) -> None:
        while True:
            self.pump()
            self._waiting()
            if finished():
                return
            self.experts.wait()
