"""The `counts` expert: the count table's unsmoothed estimates, which `kn` finds on its way.

Smoothing must suit all contexts alike. Given each order's plain counts as well, the mixer can trust
a phrase fully where the text is repeating itself, and the neural experts where it is not.
"""

from collections import deque

from foreword.engine.core.thread_host import ThreadHost
from foreword.protocol.expert import Expert
from foreword.protocol.messages import Request, Save, Scores
from foreword.protocol.trees import Tree
from foreword.workers.host import Reply


class CountsHost:
    """A `Host` with no state of its own. A `SharingHost` gives it its replies."""

    absent = False

    def __init__(self) -> None:
        self.replies: deque[Reply] = deque()

    def submit(self, request: Request) -> None:
        if isinstance(request, Save):  # The table's state is not asked for by a request.
            self.replies.append({})


class SharingHost(ThreadHost):
    """Hosts the count table, and passes all but the first column of its scores to `counts`."""

    def __init__(self, expert: Expert, saved: Tree | None, counts: CountsHost) -> None:
        super().__init__(expert, saved)
        self._counts = counts

    def _answer(self, request: Request) -> Reply:
        own = other = super()._answer(request)
        if isinstance(own, Scores):
            other = Scores(own.probs[:, 1:], own.signals[:, :0])
            own = Scores(own.probs[:, :1], own.signals)
        self._counts.replies.append(other)
        return own
