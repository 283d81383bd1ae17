"""`foreword.LlamaDrafter`: a `draft_model` for llama-cpp-python."""

from typing import Any

import numpy as np

from foreword.engine.drafting.drafter import Drafter
from foreword.engine.drafting.pacing import Pacer
from foreword.engine.drafting.request import Request
from foreword.protocol.messages import Ids


class LlamaDrafter:
    """Give one to each `Llama`: `Llama(..., draft_model=LlamaDrafter(drafter), logits_all=True)`.

    `Llama` says nothing of where an answer ends. So ids count as answer only if they add to the
    last call's a start of the last draft and one id more. Anything else is a new prompt.
    """

    def __init__(self, drafter: Drafter, *, tenant: str | None = None) -> None:
        self._drafter, self._tenant, self._pacer = drafter, tenant, Pacer()
        self._request: Request | None = None
        self._seen, self._draft = np.empty(0, np.intc), list[int]()

    def __call__(self, input_ids: Ids, /, **_: Any) -> Ids:
        new = input_ids[len(self._seen) :].tolist()
        goes_on = bool(new) and new[:-1] == self._draft[: len(new) - 1]
        if self._request and goes_on and np.array_equal(input_ids[: len(self._seen)], self._seen):
            self._pacer.end_step()
            self._pacer.settle(len(new))
            self._request.extend(new)
        else:
            self.close()
            self._request = self._drafter.request(input_ids, tenant=self._tenant)
        self._seen, self._draft = input_ids.copy(), self._pacer.start_step(self._request)
        return np.array(self._draft, np.intc)

    def close(self) -> None:
        """End the last answer, as the next prompt would."""
        self._pacer.end_step(timed=False)
        if request := self._request:
            self._request = None
            request.close()
