"""Keeps the tenants' models within one budget, by moving those that are idle to the disk."""

import hashlib
import tempfile
from contextlib import ExitStack
from pathlib import Path

from foreword.engine.config.budget import LEAST_MEMORY
from foreword.engine.config.settings import Settings
from foreword.engine.core.draft_stream import EXPERTS, DraftStream
from foreword.engine.drafting.tenant import Tenant
from foreword.engine.guard import Guard
from foreword.protocol.errors import InputError
from foreword.protocol.messages import Ids, Probs
from foreword.workers import heap

FOLDER = "drafts"
ORDER = 8
_SHARE = 0.8
"""Of the budget, what the tenants may hold. The rest is for evicting and saving."""
_MOST_OPEN = 128
"""Tenants that stay in memory while idle. Each holds two files open."""


class Tenants:
    """Each tenant's table has a third of `memory` as its limit, so none can crowd another out.

    Without a `state`, nothing outlasts this, and only tenants that do not fit are written at all.
    """

    def __init__(self, vocab_size: int, memory: int, state: Path | None) -> None:
        own = max(memory // 3, LEAST_MEMORY) if memory else 0
        self._settings = Settings(EXPERTS, ORDER, memory=own, vocab_size=vocab_size)
        self._memory, self._lasting = memory, bool(state)
        self._scratch = None if state else tempfile.TemporaryDirectory(prefix="foreword-")
        self._folder = Path(self._scratch.name) if self._scratch else Path(state or "", FOLDER)
        self._loaded = dict[str, Tenant]()
        """The one that was used last comes last."""
        self.guard, self._closed = Guard(), False

    def warm_up(self) -> None:
        """Load the kernels, so that no request waits for them."""
        Tenant(self._settings, self._folder / "none", log=False).warm_up()

    def begin(self, name: str, prompt: Ids) -> "LocalRequest":
        with self.guard:
            self.check_open()
            if not (tenant := self._loaded.pop(name, None)):
                digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:32]
                self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
                self._folder.mkdir(0o700, exist_ok=True)
                if (self._folder / digest).exists():
                    self._make_room(2 * self._settings.memory)  # Loading makes a copy.
                tenant = Tenant(self._settings, self._folder / digest, self._lasting)
            self._loaded[name] = tenant
            self._make_room()
            return LocalRequest(self, tenant, tenant.begin(prompt))

    def end(self, tenant: Tenant, stream: DraftStream) -> None:
        with self.guard:
            if not self._closed:
                tenant.end(stream)
                self._make_room()

    def check_open(self) -> None:
        if self._closed:
            raise InputError("this drafter is closed")

    def _make_room(self, more: int = 0) -> None:
        """Put idle tenants away until `more` bytes fit. Without `more`, the latest stays."""
        used = more + sum(each.nbytes for each in self._loaded.values())
        for name in [*self._loaded][: None if more else -1]:
            if not (0 < _SHARE * self._memory < used or len(self._loaded) > _MOST_OPEN):
                return
            if not self._loaded[name].busy:
                self._loaded[name].save()
                used -= self._loaded[name].nbytes
                self._loaded.pop(name).close()
                heap.trim()

    def close(self) -> None:
        with self.guard, ExitStack() as stack:
            self._closed = True
            if self._scratch:
                stack.callback(self._scratch.cleanup)
            while self._loaded:
                stack.callback((tenant := self._loaded.popitem()[1]).close)
                if self._lasting:
                    stack.callback(tenant.save)


class LocalRequest:
    """A request whose tenant is in this process. Its ids have been checked."""

    def __init__(self, tenants: Tenants, tenant: Tenant, stream: DraftStream) -> None:
        self._tenants, self._tenant, self._stream = tenants, tenant, stream

    @property
    def nbytes(self) -> int:
        return self._stream.past.nbytes

    def guess(self, most: int, least: float) -> tuple[Ids, Probs]:
        with self._tenants.guard:
            self._tenants.check_open()
            return self._stream.draft(most, least)

    def extend(self, ids: Ids) -> None:
        with self._tenants.guard:
            self._tenants.check_open()
            self._tenant.learn(self._stream, ids)

    def close(self) -> None:
        self._tenants.end(self._tenant, self._stream)
