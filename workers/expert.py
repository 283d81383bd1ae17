"""What every expert promises, and the host that keeps one's streams."""

from collections import defaultdict, deque
from typing import Any, Protocol, TypeVar

from foreword.protocol.messages import Ids, Predict, Read, Scores

State = TypeVar("State")


class Expert(Protocol[State]):
    """A model of the next id. Weights are shared; a `State` belongs to one stream.

    Ids are given out in order of first sight. The id just past the known ones is a new word: it is
    scored as `UNKNOWN`, and known once it has been learnt.
    """

    def start(self) -> State:
        """The state of a stream that has read nothing."""

    def read(self, state: State, ids: Ids, learn: bool) -> Scores:
        """Score each id given those before it, and only then, if `learn`, learn from it.

        Advances `state`. The result does not depend on how the ids are split over calls.
        """

    def predict(self, state: State) -> Scores:
        """What `read` would give each known id next. Each column sums to 1. Changes nothing."""


class Host(Protocol):
    """An expert in this process or behind a socket. Replies come in the order of the requests."""

    def submit(self, request: Read | Predict) -> None: ...

    def collect(self) -> Scores: ...

    def close(self) -> None: ...


class LocalHost:
    """Runs an expert in this process. A stream starts with its first request."""

    def __init__(self, expert: Expert[Any]) -> None:
        self._expert = expert
        self._states: dict[int, Any] = defaultdict(expert.start)
        self._replies: deque[Scores] = deque()

    def submit(self, request: Read | Predict) -> None:
        state = self._states[request.stream]
        if isinstance(request, Read):
            self._replies.append(self._expert.read(state, request.ids, request.learn))
        else:
            self._replies.append(self._expert.predict(state))

    def collect(self) -> Scores:
        return self._replies.popleft()

    def close(self) -> None:
        self._states.clear()
