"""The one scoring loop: tokens to ids, ids to every expert, their answers to the mixer."""

import itertools
import secrets
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from foreword.engine.alphabets.base import Alphabet, Encoded, Symbols
from foreword.engine.alphabets.token_ids import TokenIds
from foreword.engine.alphabets.vocabulary import Vocabulary
from foreword.engine.config.budget import Budget
from foreword.engine.config.settings import Settings
from foreword.engine.core import quick_top
from foreword.engine.core.batcher import Batch, Keep, OnScored
from foreword.engine.core.encoder import Encoder
from foreword.engine.core.expert_pool import ExpertPool
from foreword.engine.core.forecast import Forecast
from foreword.engine.core.mixer import Mixed, Mixer
from foreword.engine.core.mixer_queue import Callback, MixerQueue
from foreword.engine.core.scored import Scored
from foreword.engine.core.tagger import Tagger
from foreword.engine.experts.ranking import LISTED
from foreword.protocol.errors import InputError
from foreword.protocol.messages import Close, Copy, Forget, Ping, Predict, Probs, Request, Save
from foreword.protocol.trees import Tree

if TYPE_CHECKING:
    from foreword.engine.core.supervisor import Supervisor

_OVERHEARD = 8192
"""Tokens in a batch that is only counted."""


class Engine:
    """The experts and their mixture, shared by any number of `Stream`s.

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
        self.on_learnt: OnScored | None = None
        """Gets the scores of each whole batch that is learnt, before its readers get theirs."""
        self.alphabet: Alphabet = (
            TokenIds(settings.vocab_size)
            if settings.vocab_size
            else Vocabulary(settings.vocabulary, words, settings.pretokenized)
        )
        if saved:
            self.alphabet.load(saved["vocabulary"])
        states = saved["experts"] if saved else prebuilt or {}
        self.experts = ExpertPool(settings, supervisor, self.alphabet, states)
        self._supervisor, self._waiting = supervisor, waiting
        self._all_local = len(self.experts.local) == len(self.experts.hosts)
        self._only_counts = self.experts.hosts.keys() <= {"kn", "cache"}
        self._gathered, self._sums = Batch(), np.zeros(0)
        self.threads = self.experts.threads
        self._speller = self.threads.new("speller")
        self.encoder = Encoder(self.alphabet, tagger, saved, self._speller)
        if self.experts.reading_text:
            self.encoder.tokeniser = self.alphabet.tokeniser()
        self._apply(settings.budget)
        self.mixer = Mixer(self.experts.outputs, np.random.default_rng(settings.seed))
        if saved:
            self.mixer.load(saved["mixer"])
        self._queue = MixerQueue(self.mixer, self.experts.hosts, self.threads.new("mixer"))
        # An expert may have stored temporary streams, so their numbers are never used again.
        self.temporary_numbers = itertools.count(-(1 << 41) - (secrets.randbits(20) << 40), -1)
        self._warm_up()

    def _warm_up(self) -> None:
        """Score one token, which waits for every worker and loads the kernels."""
        probe = next(self.temporary_numbers)
        self.gather(probe, self.alphabet.words[1:2], (), Keep.CONTEXT, False, lambda _: None)
        self.change(Close(probe))
        self.drain()
        if self._supervisor:
            self._supervisor.started = True

    def _apply(self, budget: Budget) -> None:
        self.alphabet.limit(budget, self.word_counts())
        for expert in self.experts.built_in:
            expert.limit(budget.memory, budget.half_life, self.alphabet.fixed)

    def limit(self, budget: Budget) -> None:
        """Keep to another budget from now on."""
        self.drain()
        self.settings = replace(self.settings, memory=budget.memory, half_life=budget.half_life)
        self._apply(budget)
        if (ids := self.alphabet.evict_if_full()) is not None:
            self.submit(Forget(ids, 1.0), None)

    @property
    def vocabulary(self) -> Vocabulary:
        """The alphabet, for a job that needs words."""
        if not isinstance(self.alphabet, Vocabulary):
            raise InputError("this needs a model of words: one of token ids is read by streams")
        return self.alphabet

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
        gathered = self._gathered.edges[-1] * (self._gathered.keep != Keep.COUNTS)
        return self.batch - (self.encoder.learnt - self.encoder.overheard + gathered) % self.batch

    def gather(
        self,
        stream: int,
        words: Symbols,
        tags: Sequence[str],
        keep: Keep,
        spelt: bool,
        done: OnScored,
    ) -> None:
        """Add a stream's next words to the batch, for `Stream.read`. Some get no scores."""
        if (keep, spelt) != (self._gathered.keep, self._gathered.spelt) or self.full:
            self.flush()
        self.full = keep != Keep.COUNTS and len(words) >= self.room
        written = self.encoder.written(stream, words)
        self._gathered.keep, self._gathered.spelt = keep, spelt
        self._gathered.add(stream, words, written, self.encoder.tags(stream, words, tags), done)
        if not self.batch or (keep == Keep.COUNTS and self._gathered.edges[-1] >= _OVERHEARD):
            self.flush()

    def flush(self) -> None:
        """Send the experts the words that have been gathered."""
        if not self.gathering:
            return
        batch, self._gathered = self._gathered, Batch()
        self.full = False
        self.in_flight += batch.keep != Keep.COUNTS
        parts: list[Scored] = []
        for request, encoded in self.encoder.requests(batch, self.settings.budget):
            if not encoded:
                self._send(request, None)
                continue
            spelt = self._speller.latest if self._speller else None
            collect = partial(self._collect, batch, parts, encoded, spelt)
            self._send(request, None if batch.keep == Keep.COUNTS else collect)
            if encoded.filled:  # Threads use the alphabet, which is about to evict.
                self.threads.catch_up()

    def _collect(
        self,
        batch: Batch,
        parts: list[Scored],
        encoded: Encoded,
        spelt: Future[Any] | None,
        mixed: Mixed,
    ) -> None:
        """Add the spelling to one part of a batch's scores, and deliver them after the last."""
        if spelt:
            spelt.result()
        mixture = np.log(mixed.mixture) + encoded.spelling
        experts = mixture[:, None]
        if mixed.probs.shape[1] > 1:
            experts = np.log(mixed.probs)
            experts[encoded.unknown] += encoded.spelling[encoded.unknown, None]
        parts.append(Scored(encoded.unknown, mixture, experts, mixed.weights))
        if sum(len(each.mixture) for each in parts) == batch.edges[-1]:
            self.in_flight -= 1
            scored = Scored.joined(parts)
            if batch.keep == Keep.ALL and self.on_learnt:
                self.on_learnt(scored)
            batch.deliver(scored)

    def submit(
        self, request: Request, done: Callback, instead: Mapping[str, Request] | None = None
    ) -> None:
        """Queue a request after all that has been read. The experts in `instead` get others."""
        self.flush()
        self._send(request, done, instead)

    def _send(
        self, request: Request, done: Callback, instead: Mapping[str, Request] | None = None
    ) -> None:
        self._queue.add(request, done)
        self.experts.submit(request, instead)

    def train(self, request: Request, instead: Mapping[str, Request]) -> None:
        """Submit a step of training, which counts as a read that is in flight."""

        def done(_: None) -> None:
            self.in_flight -= 1

        self.in_flight += 1
        self.submit(request, done, instead)

    @property
    def _at_rest(self) -> bool:
        """Whether the experts and the mixer are all here and up to date, to be called directly."""
        return self._all_local and not (self._queue or self._gathered.streams)

    def change(self, request: Copy | Close) -> None:
        """Copy or close a stream."""
        self.encoder.change(request)
        if not self._at_rest:
            return self.submit(request, None)
        self.mixer.states.change(request)
        for expert in self.experts.local:
            if isinstance(request, Copy):
                expert.copy_stream(request.source, request.target)
            else:
                expert.close_stream(request.stream)

    def predict(
        self,
        stream: int,
        after: Symbols,
        tags: Sequence[str],
        caches: bool,
        done: Callable[..., None],
    ) -> None:
        """Queue a prediction, ahead of a batch being gathered unless that has its stream.

        `done` gets the tokens by id, and then what `Mixer.predict` gave, if any expert was there.
        """
        if stream in self._gathered.streams:
            self.flush()
        described = self.encoder.describe(stream, after, tags, peek=True)
        request = Predict(stream, self.alphabet.ids(after), len(self.alphabet), *described)
        without = not caches and len(self.experts.hosts) > 1
        self._send(
            request, partial(done, self.alphabet.words), {"cache": Ping()} if without else None
        )

    def top(self, stream: int, k: int) -> Forecast | None:
        """Return a stream's best `k` ids at once, if that can be done without scoring them all."""
        table, caches, words = self.experts.table, self.experts.caches, self.alphabet.words
        if k > LISTED or not (self._only_counts and self._at_rest) or table is None:
            return None
        mixer = self.mixer.arrays(), self.mixer.states.row(stream), self.mixer.edges
        arrays = table.arrays(table.history(stream)), caches and caches.arrays(stream), mixer
        found = quick_top.top(*arrays, self.zeros(), k)
        return Forecast(*found, words) if len(found[0]) else None

    def zeros(self) -> Probs:
        """Return a zero for each id, for a kernel that leaves them so."""
        if len(self._sums) < len(self.alphabet.words):
            self._sums = np.zeros(len(self.alphabet) * (1 if self.settings.vocab_size else 2))
        return self._sums

    def word_counts(self) -> Probs:
        """Return each id's count, as nearly as the experts in this process know it. At least 1."""
        self.threads.catch_up()
        counts = np.ones(len(self.alphabet))
        if counters := [each.counts for each in self.experts.built_in if each.counts is not None]:
            known = counters[-1][: len(counts)]
            counts[: len(known)] = np.maximum(known, 1)
        return counts

    def save(self, done: Callable[[Tree], None], lend: bool = True) -> Callable[[], None]:
        """Pass `done` the state as of this call, once every worker has got this far.

        It lacks what is in this process until the returned function has copied that. Another thread
        may do so, while the engine is asked for nothing but predictions. With `lend`, the count
        table is not copied until it next changes, and then only if the state is still held.
        """
        self.flush()
        own, copies = self.encoder.start_save()
        own["versions"] = self.experts.versions.copy()
        self._queue.add(Save(), lambda tree: done(tree | own))
        copies += self.experts.request_saves(lend)

        def copy() -> None:
            for branch, source in copies:
                branch.update(source())

        return copy

    def pump(self) -> bool:
        """Pass on every result that is ready, and say if any was. A `done` must not call back."""
        if self._supervisor:
            self._supervisor.attend()
        self.threads.attend()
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
