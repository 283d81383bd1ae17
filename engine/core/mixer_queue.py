"""Mixing the experts' replies in the order of the requests, and covering for late workers."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any

from foreword.engine.core.mixer import Mixed, Mixer
from foreword.engine.core.side_threads import SideThread, is_large
from foreword.protocol import trees
from foreword.protocol.expert import Prediction
from foreword.protocol.messages import (
    Close,
    Copy,
    Done,
    Fetch,
    Forget,
    Predict,
    Read,
    Request,
    Save,
    Scores,
    Share,
    Shift,
)
from foreword.workers.host import Host, Reply

Callback = Callable[[Any], None] | None


@dataclass(frozen=True)
class _Step:
    request: Request
    done: Callback


class MixerQueue:
    """The requests that the mixer has yet to take, each with the callback for its result.

    While a worker is absent, a throwaway copy of the mixer answers without it. The mixer itself
    takes the same steps later, once all the replies are in. So faults never reach what is learnt.

    Given a `thread`, large reads are mixed there. Any other step waits until that has caught up.
    """

    def __init__(
        self, mixer: Mixer, hosts: Mapping[str, Host], thread: SideThread | None = None
    ) -> None:
        self._mixer, self._names, self._hosts = mixer, list(hosts), list(hosts.values())
        self._steps: deque[_Step] = deque()
        self._thread, self._mixing, self._mixed = thread, deque[Callback](), deque[Mixed]()
        """The callbacks of the reads that the thread was given, and the first of their results."""
        self._stand_in: Mixer | None = None
        self._answered_early = 0
        """How many of the first steps the stand-in has taken."""

    def __len__(self) -> int:
        return len(self._steps) + len(self._mixing)

    def add(self, request: Request, done: Callback) -> None:
        """Expect one reply to this request from every host."""
        self._steps.append(_Step(request, done))

    def pump(self) -> bool:
        """Pass on every result that is ready, and say whether any was."""
        unanswered = len(self) - self._answered_early
        if self._mixed:
            self._pass_on_mixed()
        self._take_complete_steps()
        if self._steps and not self._mixing:
            self._answer_without_absent()
        return len(self) - self._answered_early < unanswered

    def _pass_on_mixed(self) -> None:
        while self._mixed:
            done, mixed = self._mixing.popleft(), self._mixed.popleft()
            if done:
                done(mixed)

    def _take_complete_steps(self) -> None:
        while self._steps and all(host.replies for host in self._hosts):
            step = self._steps[0]
            # A read with no other step before or after it would only keep this thread waiting.
            aside = is_large(step.request) and len(self) > 1 and not self._answered_early
            if self._mixing and not aside:
                break
            self._steps.popleft()
            replies = [host.replies.popleft() for host in self._hosts]
            if aside and self._thread:
                self._mixing.append(step.done)
                take = partial(self._take, self._mixer, step.request, replies)
                self._thread.start(self._mixed.append, take)
                self._pass_on_mixed()
                continue
            answered = self._answered_early and not isinstance(step.request, Fetch)
            self._answered_early = max(self._answered_early - 1, 0)
            if answered and isinstance(step.request, Predict):
                continue
            result = self._take(self._mixer, step.request, replies)
            if step.done and not answered:
                step.done(result)
        if not self._answered_early:
            self._stand_in = None

    def _answer_without_absent(self) -> None:
        hosts = self._hosts
        while (at := self._answered_early) < len(self._steps):
            replied = [len(host.replies) > at for host in hosts]
            awaited = (not (has or host.absent) for has, host in zip(replied, hosts, strict=True))
            if not any(replied) or any(awaited):
                return
            self._stand_in = self._stand_in or self._mixer.twin()
            step = self._steps[at]
            self._answered_early += 1
            if not isinstance(step.request, Fetch):
                replies = [h.replies[at] if len(h.replies) > at else Done() for h in hosts]
                result = self._take(self._stand_in, step.request, replies)
                if step.done:
                    step.done(result)
            if isinstance(step.request, Predict):
                for host in compress(hosts, replied):
                    host.replies[at] = Done()  # Whole distributions are too large to keep.

    def _take(self, mixer: Mixer, request: Request, replies: Sequence[Reply]) -> Any:
        """Give a mixer one request with its replies, and return the request's result."""
        if isinstance(request, Read):
            return mixer.read(request, [e if isinstance(e, Scores) else None for e in replies])
        if isinstance(request, Predict):
            present = [e if isinstance(e, (Scores, Prediction)) else None for e in replies]
            return mixer.predict(request, present) if any(present) else None
        if isinstance(request, Forget):
            return mixer.renumber(request.ids)
        if isinstance(request, Save):
            return {"experts": dict(zip(self._names, replies, strict=True)), "mixer": mixer.save()}
        if isinstance(request, Share):
            return dict(zip(self._names, replies, strict=True)), mixer.share()
        if isinstance(request, Shift):
            mixer.shift(trees.unpack(request.packed, copy=False))
        if isinstance(request, Copy | Close):
            mixer.states.change(request)
        return None
