"""The one scoring loop: tokens to ids, ids to every expert, their answers to the mixer."""

import json
import sys
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from foreword.engine.config.budget import STEPS, Budget
from foreword.engine.config.settings import Settings
from foreword.engine.core.mixer import Forecast, Mixed, Mixer
from foreword.engine.core.tagger import Tagger
from foreword.engine.core.thread_host import ThreadHost
from foreword.engine.core.vocabulary import Encoded, Vocabulary
from foreword.engine.experts.arpa_format import Arpa
from foreword.engine.experts.arpa_model import ArpaModel, Level
from foreword.engine.experts.cache import Cache
from foreword.engine.experts.kneser_ney import KneserNey
from foreword.protocol import trees
from foreword.protocol.messages import (
    BREAK,
    UNKNOWN,
    Close,
    Copy,
    CountOnly,
    Done,
    Forget,
    Ids,
    Ping,
    Predict,
    Probs,
    Read,
    Request,
    Save,
    Scores,
    Setup,
    TrainBatch,
    no_tags,
)
from foreword.protocol.trees import Tree
from foreword.workers.devices.base import Device
from foreword.workers.host import Host, LocalHost, Reply
from foreword.workers.registry import host_expert

if TYPE_CHECKING:  # An engine in one process needs no ZeroMQ.
    from foreword.engine.core.supervisor import Supervisor

_PROBE = -1


@dataclass(frozen=True)
class Scored:
    """Tokens' natural log probabilities, spelling included."""

    unknown: NDArray[np.bool_]
    mixture: Probs
    experts: Probs
    """A column per expert, like `weights`. NaN where the mixture went without the expert."""
    weights: Probs

    def charged(self) -> Probs:
        """`experts`, with the mixture's score where one was absent."""
        return np.where(self.weights, self.experts, self.mixture[:, None])

    @staticmethod
    def joined(parts: "Sequence[Scored]") -> "Scored":
        columns = zip(*(vars(each).values() for each in parts), strict=True)
        return parts[0] if len(parts) == 1 else Scored(*map(np.concatenate, columns))

    def __getitem__(self, part: slice) -> "Scored":
        return Scored(*(column[part] for column in vars(self).values()))


@dataclass(frozen=True)
class _Step:
    request: Request
    done: Callable[[Any], None] | None


class Engine:
    """The experts and their mixture, shared by any number of streams.

    Calls only queue work. It is done in their order, and each result is passed to its `done` by a
    later `pump`. The neural experts run in the workers of a `Supervisor`, or here on a `Device`.

    While a worker is absent, a stand-in for the mixer answers without it. The mixer itself takes
    the same steps later, once all the replies are in. So faults never reach what is learnt.
    """

    def __init__(
        self,
        settings: Settings,
        place: "Supervisor | Device",
        saved: Tree | None = None,
        waiting: Callable[[], None] = lambda: None,
        tagger: Tagger | None = None,
        arpa: Arpa | None = None,
    ) -> None:
        """`waiting` is called now and then while a call blocks, and may raise to give up."""
        self.settings = settings
        self.vocabulary = Vocabulary(settings.vocabulary, arpa.words if arpa else ())
        self.table: KneserNey | None = None
        self.backoff: ArpaModel | None = None
        self.batch: int | None = None
        """If set, reads are gathered into one request of about this many words, until `flush`."""
        self.full = False
        """Whether the batch is complete, so that the next read would flush it."""
        self.in_flight = 0
        """Reads that have been sent and not answered."""
        self.charges_spelling = True
        """Whether a new word's score includes its spelling. KenLM's does not."""
        self._tagger, self._tags = tagger, list[Ids]()
        self._place, self._waiting = place, waiting
        self._supervisor = None if isinstance(place, Device) else place
        self._steps: deque[_Step] = deque()
        self._ahead = 0
        self._stand_in: Mixer | None = None
        self._runs: list[tuple[int, int, Callable[[Scored], None] | None]] = []
        self._words, self._learn, self._learnt = list[str](), True, 0
        if saved:
            self.vocabulary.load(saved["vocabulary"])
            self._learnt = saved["learnt"]
        self._cache: Cache | None = None
        self._thread_host: ThreadHost | None = None
        # Workers are listed last, and must hear first to work beside the local experts.
        names = reversed(settings.experts)
        self._hosts = [self._host(n, saved and saved["experts"][n], arpa) for n in names][::-1]
        self._apply(settings.budget)
        self._mixer = self._new_mixer()
        if saved:
            self._mixer.load(saved["mixer"])
        for stream in {_PROBE, *(each for each in self._mixer.forms if each < 0)}:
            self.close(stream)

    def _host(self, name: str, saved: Tree | None, arpa: Arpa | None) -> Host:
        settings, words = self.settings, len(self.vocabulary)
        if name == "kn":
            uniform = settings.pretokenized or settings.vocabulary is not None
            alone = len(settings.experts) == 1
            self.table = KneserNey(settings.order, words, settings.pretokenized, uniform, alone)
            self._thread_host = ThreadHost(self.table, saved)
            return self._thread_host
        if name == "cache":
            self._cache = Cache(words)
            return LocalHost(self._cache, saved)
        if name == "arpa":
            stored = [Level(**level) for level in saved["levels"]] if saved else []
            self.backoff = ArpaModel(arpa.levels if arpa else stored, words)
            return LocalHost(self.backoff, saved)
        if not isinstance(self._place, Device):
            state = b"".join(trees.pack(saved)) if saved else b""
            return self._place.add(
                Setup(name, json.dumps(settings.recipes[name]), settings.seed, words, state)
            )
        return host_expert(name, settings.recipes[name], self._place, settings.seed, words, saved)

    def _new_mixer(self) -> Mixer:
        """Scoring one word shows each expert's shape, and loads all the kernels."""
        ids = np.array([UNKNOWN], np.int32)
        if self._supervisor:  # A server must not stop to compile the speller.
            self.vocabulary.encode(["\0 "], learn=False)
        probe = Read(np.array([_PROBE], np.int64), np.ones(1, np.int32), ids, learn=False)
        for host in reversed(self._hosts):
            host.submit(probe)
        self._block(lambda: all(host.replies for host in self._hosts))
        replies = [each for host in self._hosts if isinstance(each := host.replies.pop(), Scores)]
        shapes = [(each.probs.shape[1], each.signals.shape[1]) for each in replies]
        mixer = Mixer(shapes, np.random.default_rng(self.settings.seed))
        mixer.read(probe, replies)
        if self._supervisor:
            self._supervisor.started = True
        return mixer

    def _apply(self, budget: Budget) -> None:
        self.vocabulary.limit(budget, self.word_counts())
        if self.table is not None:
            self.table.limit(budget, self.vocabulary.fixed)

    def limit(self, budget: Budget) -> None:
        """Keep to another budget from now on."""
        self.drain()
        self.settings = replace(self.settings, memory=budget.memory, half_life=budget.half_life)
        self._apply(budget)
        if self.vocabulary.full:
            self._submit(Forget(self.vocabulary.evict(), 1.0), None)

    @property
    def device(self) -> str:
        """Where the neural experts run."""
        return self._place.name

    @property
    def all_experts_absent(self) -> bool:
        return all(host.absent for host in self._hosts)

    @property
    def gathering(self) -> bool:
        return bool(self._runs)

    @property
    def room(self) -> int:
        """How many more words fill the batch. Batches end where the workers' learning steps do."""
        return (
            self.batch - (self._learnt + len(self._words)) % self.batch
            if self.batch
            else sys.maxsize
        )

    def read(
        self,
        stream: int,
        words: list[str],
        learn: bool,
        done: Callable[[Scored], None] | None,
        tags: Sequence[str] = (),
    ) -> None:
        """Score a stream's next words and, if `learn`, learn them. Negative streams are scratch.

        The tagger fills in the `tags` that are empty or not given.
        """
        if learn != self._learn or self.full:
            self.flush()
        self.full = len(words) >= self.room
        self._runs.append((stream, len(words), done))
        self._words += words
        self._tags.append(self._tagged(stream, words, tags))
        self._learn = learn
        if not self.batch:
            self.flush()

    def flush(self) -> None:
        """The batch is cut wherever something is forgotten, so that only the tokens decide that."""
        if not self._runs:
            return
        runs, words, tags = self._runs, self._words, np.concatenate(self._tags)
        self._runs, self._words, self._tags, self.full = [], [], [], False
        streams, lengths = np.array([run[:2] for run in runs], np.int64).T
        parts, edges, start = list[Scored](), np.append(0, np.cumsum(lengths)), 0

        def heard(encoded: Encoded, last: bool, mixed: Mixed) -> None:
            spelling = encoded.spelling if self.charges_spelling else np.zeros(1)
            mixture = np.log(mixed.mixture) + spelling
            experts = np.log(mixed.probs) + spelling[:, None]
            parts.append(Scored(encoded.unknown, mixture, experts, mixed.weights))
            if last:
                self.in_flight -= 1
                scored = Scored.joined(parts)
                for (_, length, done), first in zip(runs, edges.tolist(), strict=False):
                    if done:
                        done(scored[first : first + length])

        self.in_flight += 1
        period = self.settings.budget.period if self._learn else sys.maxsize
        while True:
            due = start + period - self._learnt % period
            encoded = self.vocabulary.encode(words[start:due], self._learn)
            stop = start + len(encoded.ids)
            self._learnt += len(encoded.ids) * self._learn
            lengths = np.diff(edges.clip(start, stop)).astype(np.int32)
            request = Read(streams, lengths, encoded.ids, self._learn, tags[start:stop])
            self._submit(request, partial(heard, encoded, stop == len(words)))
            if encoded.filled:
                self._submit(Forget(self.vocabulary.evict(), 1.0), None)
            if stop == due:
                self.vocabulary.fade(share := 0.5 ** (1 / STEPS))
                self._submit(Forget(np.empty(0, np.int32), share), None)
            if (start := stop) == len(words):
                return

    def score(
        self, stream: int, words: list[str], apart: bool, done: Callable[[Mixed], None] | None
    ) -> None:
        """Unlearnt and unspelt. If `apart`, a BREAK comes first, and has a row of the result."""
        self.flush()
        ids, tags = self.look_up(stream, [""] * apart + words, ())
        ids[:apart] = BREAK
        lengths = np.array([len(ids)], np.int32)
        self._submit(Read(np.array([stream], np.int64), lengths, ids, False, tags), done)

    def _tagged(self, stream: int, words: list[str], given: Sequence[str]) -> Ids:
        tagger = self._tagger
        return tagger.tag(tagger.trails[stream], words, given) if tagger else no_tags()

    def look_up(self, stream: int, words: list[str], tags: Sequence[str]) -> tuple[Ids, Ids]:
        """The ids and tags of a scratch stream's next words."""
        return self.vocabulary.ids(words), self._tagged(stream, words, tags)

    def count_only(self, stream: int, words: list[str], tags: Sequence[str]) -> tuple[Ids, Ids]:
        """Count words without scoring them, or changing neural weights. Returns ids and tags.

        No word is evicted meanwhile, so the ids stay valid.
        """
        self.flush()
        found = (
            self.vocabulary.encode(words, True, whole=True).ids,
            self._tagged(stream, words, tags),
        )
        self._train(CountOnly(stream, *found), {})
        return found

    def train_batch(self, requests: Mapping[str, TrainBatch]) -> None:
        """For the experts that are named."""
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
        words: list[str],
        done: Callable[[Forecast | None], None],
        tags: Sequence[str] = (),
        caches: bool = True,
    ) -> None:
        """What would follow `words` in the stream, or None if no expert is there.

        It goes ahead of a batch that is being gathered, unless that has some of the stream. Without
        `caches`, the echoes are left out, and so is the `cache` expert unless it is the only one.
        """
        if any(run[0] == stream for run in self._runs):
            self.flush()
        tagger, ids = self._tagger, self.vocabulary.ids(words)
        numbers = tagger.tag(tagger.trails.spare(stream), words, tags) if tagger else no_tags()
        caches = caches or self.settings.experts == ("cache",)
        request = Predict(stream, ids, len(self.vocabulary), numbers, caches)
        known = self.vocabulary.words

        def named(forecast: Forecast | None) -> None:
            done(forecast and replace(forecast, words=known))

        self._submit(request, named, {} if caches else {"cache": Ping()})

    def word_counts(self) -> Probs:
        """By id, as nearly as the experts in this process know. Always positive."""
        counts = np.ones(len(self.vocabulary))
        if (counter := self._cache or self.table) is not None:
            known = counter.counts[: len(counts)]
            counts[: len(known)] = np.maximum(known, 1)
        return counts

    def copy(self, source: int, target: int) -> None:
        self.flush()
        self._submit(Copy(source, target), None)

    def close(self, stream: int) -> None:
        self.flush()
        self._submit(Close(stream), None)

    def save(self, done: Callable[[Tree], None], lend: bool = True) -> Callable[[], None]:
        """The state as of this call, which comes once every worker has got this far.

        It lacks what is in this process until the returned function has copied that. Another thread
        may do so, while the engine is asked for nothing but predictions. With `lend`, the count
        table is not copied until it next changes, and then only if the state is still held.
        """
        self.flush()
        if self._thread_host:
            self._thread_host.catch_up()
        own: Tree = {"vocabulary": {}, "learnt": self._learnt}
        copies = [(own["vocabulary"], self.vocabulary.save)]
        if self._tagger:
            copies.append((own.setdefault("tagger", {}), self._tagger.save))
        self._steps.append(_Step(Save(), lambda tree: done(tree | own)))
        for host in self._hosts:
            if isinstance(host, LocalHost):
                whole = host is self._thread_host and not lend
                copies.append(({}, partial(_copied, host) if whole else host.save))
                host.replies.append(copies[-1][0])
            else:
                host.submit(Save())

        def copy() -> None:
            for tree, source in copies:
                tree.update(source())

        return copy

    def _submit(
        self,
        request: Request,
        done: Callable[[Any], None] | None,
        instead: Mapping[str, Request] | None = None,
    ) -> None:
        """Some experts, by name, may get another request `instead`."""
        self._steps.append(_Step(request, done))
        if self._tagger:
            self._tagger.trails.change(request)
        for name, host in zip(self.settings.experts[::-1], self._hosts[::-1], strict=True):
            host.submit((instead or {}).get(name, request))

    def pump(self) -> bool:
        """Pass on every result that is ready, and say if any was. A `done` must not call back."""
        if self._supervisor:
            self._supervisor.attend()
        unanswered = len(self._steps) - self._ahead
        self._settle()
        self._run_ahead()
        return len(self._steps) - self._ahead < unanswered

    def _settle(self) -> None:
        hosts = self._hosts
        while self._steps and all(host.replies for host in hosts):
            step, replies = self._steps.popleft(), [host.replies.popleft() for host in hosts]
            answered = self._ahead and not isinstance(step.request, Save)
            self._ahead = max(self._ahead - 1, 0)
            if answered and isinstance(step.request, Predict):
                continue
            result = self._take(self._mixer, step.request, replies)
            if step.done and not answered:
                step.done(result)
        if not self._ahead:
            self._stand_in = None

    def _run_ahead(self) -> None:
        hosts = self._hosts
        while (at := self._ahead) < len(self._steps):
            there = [len(host.replies) > at for host in hosts]
            if not any(there) or not all(
                has or host.absent for has, host in zip(there, hosts, strict=True)
            ):
                return
            self._stand_in = self._stand_in or self._mixer.twin()
            step, self._ahead = self._steps[at], at + 1
            if not isinstance(step.request, Save):
                replies = [h.replies[at] if len(h.replies) > at else Done() for h in hosts]
                result = self._take(self._stand_in, step.request, replies)
                if step.done:
                    step.done(result)
            if isinstance(step.request, Predict):
                for host in compress(hosts, there):
                    host.replies[at] = Done()  # Whole distributions are too large to keep.

    def _take(self, mixer: Mixer, request: Request, replies: Sequence[Reply]) -> Any:
        scores = [reply if isinstance(reply, Scores) else None for reply in replies]
        if isinstance(request, Read):
            return mixer.read(request, scores)
        if isinstance(request, Predict):
            return mixer.predict(request, scores) if any(scores) else None
        if isinstance(request, Forget):
            return mixer.renumber(request.ids)
        if isinstance(request, Save):
            experts = dict(zip(self.settings.experts, replies, strict=True))
            return {"experts": experts, "mixer": mixer.save()}
        return mixer.forms.change(request)

    def wait(self, in_flight: int) -> None:
        """Block until at most so many reads are unanswered, and no worker is too far behind."""
        supervisor = self._supervisor
        self._block(lambda: self.in_flight <= in_flight and (not supervisor or supervisor.has_room))

    def drain(self) -> None:
        """Block until all the work is done."""
        self.flush()
        self._block(lambda: not self._steps)

    def _block(self, finished: Callable[[], bool]) -> None:
        while True:
            self.pump()
            self._waiting()
            if finished():
                return
            if not (self._thread_host and self._thread_host.wait()) and self._supervisor:
                self._supervisor.wait()


def _copied(host: LocalHost) -> Tree:
    return deepcopy(host.save())
