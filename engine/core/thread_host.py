"""Hosts an expert in the coordinator, with its large reads in a thread of its own."""

from functools import partial

from foreword.engine.core.side_threads import SideThread, is_large
from foreword.protocol.expert import Expert
from foreword.protocol.messages import Request
from foreword.protocol.trees import Tree
from foreword.workers.host import LocalHost


class ThreadHost(LocalHost):
    """Answers requests in order. Let `thread` catch up before using the expert itself."""

    def __init__(self, expert: Expert, saved: Tree | None, thread: SideThread) -> None:
        super().__init__(expert, saved)
        self._thread = thread

    def submit(self, request: Request) -> None:
        if is_large(request):
            return self._thread.start(self.replies.append, partial(self._answer, request))
        self._thread.catch_up()
        self.replies.append(self._answer(request))
