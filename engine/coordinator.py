"""The one scoring loop: tokens to ids, ids to every expert, their answers to the mixer."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from foreword.engine.cache import Cache
from foreword.engine.mixer import Form, Mixed, Mixer
from foreword.engine.ngrams import KneserNey
from foreword.engine.remote import RemoteHost
from foreword.engine.settings import Settings
from foreword.engine.tokenise import Tokens
from foreword.engine.vocabulary import Encoded, Vocabulary
from foreword.protocol.messages import Predict, Probs, Read, Setup
from foreword.workers.catalogue import build_expert
from foreword.workers.device import find_cupy, open_device
from foreword.workers.expert import Host, LocalHost

IN_FLIGHT = 4
"""Messages that the workers may have in hand, so that none waits for the coordinator."""
_PROBE = -1


@dataclass(frozen=True)
class Scored:
    """Tokens with their natural log probabilities, spelling included."""

    tokens: Tokens
    unknown: NDArray[np.bool_]
    mixture: Probs
    experts: Probs
    """A column per expert, like `weights`."""
    weights: Probs


class Engine:
    """The experts and their mixture, shared by any number of streams.

    Each neural expert gets a worker process, unless `in_process`. While a worker is slow to answer,
    `waiting` is called now and then, and may raise to give up. Use the engine in a `with` block.
    """

    def __init__(
        self,
        settings: Settings,
        device: str = "auto",
        in_process: bool = False,
        waiting: Callable[[], None] = lambda: None,
    ) -> None:
        if device == "cuda":
            find_cupy()
        self.settings, self.device, self._waiting = settings, "cpu", waiting
        self._vocabulary = Vocabulary(settings.vocabulary)
        self._hosts: list[Host] = []
        with ExitStack() as stack:
            for name in settings.experts:
                self._hosts.append(self._host(name, device, in_process))
                stack.callback(self._hosts[-1].close)
            for host in self._hosts:
                if isinstance(host, RemoteHost):
                    self.device = host.wait_ready()
            # Scoring one unknown word shows each expert's shape, and loads all the kernels.
            probe = self._vocabulary.encode([" "], learn=False).ids
            self._submit(Read(_PROBE, probe, learn=False))
            replies = [host.collect() for host in self._hosts]
            shapes = [(each.probs.shape[1], each.signals.shape[1]) for each in replies]
            self._mixer = Mixer(shapes, np.random.default_rng(settings.seed))
            self._forms: dict[int, Form] = defaultdict(self._mixer.start)
            self._mixer.read(self._mixer.start(), probe, replies, learn=False)
            self._stack = stack.pop_all()

    def _host(self, name: str, device: str, in_process: bool) -> Host:
        settings, words = self.settings, len(self._vocabulary)
        if name == "kn":
            uniform = settings.pretokenized or settings.vocabulary is not None
            return LocalHost(KneserNey(settings.order, words, settings.pretokenized, uniform))
        if name == "cache":
            return LocalHost(Cache(words))
        if not in_process:
            return RemoteHost(Setup(name, device, settings.seed, words), self._waiting)
        opened = open_device(device)
        self.device = opened.name
        return LocalHost(build_expert(name, opened, settings.seed, words))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def read(self, messages: Iterable[Tokens], learn: bool, stream: int = 0) -> Iterator[Scored]:
        """Score each message and, if `learn`, learn it. Read to the end before the next call."""
        pending: deque[tuple[Tokens, Encoded]] = deque()
        for tokens in messages:
            encoded = self._vocabulary.encode(tokens.words, learn)
            self._submit(Read(stream, encoded.ids, learn))
            pending.append((tokens, encoded))
            if len(pending) == IN_FLIGHT:
                yield self._mix(stream, *pending.popleft(), learn)
        while pending:
            yield self._mix(stream, *pending.popleft(), learn)

    def predict(self, stream: int = 0) -> Mixed:
        """The next token's distribution over the vocabulary's ids."""
        self._submit(Predict(stream))
        return self._mixer.predict(self._forms[stream], [host.collect() for host in self._hosts])

    def _submit(self, request: Read | Predict) -> None:
        # Workers are listed last, and must hear first to work beside the local experts.
        for host in reversed(self._hosts):
            host.submit(request)

    def _mix(self, stream: int, tokens: Tokens, encoded: Encoded, learn: bool) -> Scored:
        replies = [host.collect() for host in self._hosts]
        mixed = self._mixer.read(self._forms[stream], encoded.ids, replies, learn)
        return Scored(
            tokens,
            encoded.unknown,
            np.log(mixed.mixture) + encoded.spelling,
            np.log(mixed.probs) + encoded.spelling[:, None],
            mixed.weights,
        )
