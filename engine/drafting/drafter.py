"""`foreword.Drafter` and its requests."""

from collections import deque
from numbers import Integral
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from foreword.engine.config.budget import LEAST_MEMORY, parse_size
from foreword.engine.config.settings import MAX_VOCAB_SIZE
from foreword.engine.drafting.length import best_length
from foreword.engine.drafting.request import Backend, Request, checked_ids
from foreword.protocol.api import MAX_NAME, is_name
from foreword.protocol.errors import InputError
from foreword.protocol.keys import PathLike, client_keys
from foreword.protocol.messages import Ids

M = TypeVar("M")
MEMORY = "512MB"


class _Source(Protocol):
    """The tenants: in this process, or on a server."""

    def begin(self, name: str, prompt: Ids) -> Backend: ...
    def close(self) -> None: ...


class Drafter:
    """Guesses a large model's next ids from the prompt and its tenant's answers so far.

    Threads may share it.

    >>> with Drafter(100).request([1, 2, 3, 4] * 5) as request:
    ...     request.extend([1, 2])
    ...     request.draft(2)
    [3, 4]
    """

    vocab_size: int

    def __init__(
        self, vocab_size: int, *, tenant: str | None = None, memory: int | str = MEMORY
    ) -> None:
        self._start_here(None, vocab_size, tenant, memory)

    @classmethod
    def open(
        cls,
        directory: PathLike,
        vocab_size: int,
        *,
        tenant: str | None = None,
        memory: int | str = MEMORY,
    ) -> Self:
        """Return a drafter that keeps what it learns in a state directory, and goes on from it."""
        drafter = cls.__new__(cls)
        drafter._start_here(Path(directory).absolute(), vocab_size, tenant, memory)
        return drafter

    @classmethod
    def connect(
        cls,
        endpoint: str | None = None,
        *,
        tenant: str | None = None,
        timeout: float = 2.0,
        key: PathLike | None = None,
        server_key: PathLike | None = None,
    ) -> Self:
        """Return a drafter that shares its tenants with the other clients that have its key."""
        from foreword.engine.drafting.remote import RemoteTenants

        _check_tenant(tenant)
        drafter = cls.__new__(cls)
        remote = RemoteTenants(endpoint, timeout, client_keys(key, server_key))
        drafter._use(remote, remote.vocab_size, tenant)
        return drafter

    def _start_here(
        self, state: Path | None, vocab_size: int, tenant: str | None, memory: int | str
    ) -> None:
        from foreword.engine.drafting.tenants import Tenants

        _check_tenant(tenant)
        if not (isinstance(vocab_size, Integral) and 2 <= vocab_size <= MAX_VOCAB_SIZE):
            raise InputError(f"'vocab_size' must be a whole number from 2 to {MAX_VOCAB_SIZE:,}")
        if 0 < (budget := parse_size(str(memory))) < LEAST_MEMORY:
            raise InputError("'memory' must be at least 1MB")
        tenants = Tenants(int(vocab_size), budget, state)
        tenants.warm_up()
        self._use(tenants, int(vocab_size), tenant)

    def _use(self, source: _Source, vocab_size: int, tenant: str | None) -> None:
        self._source, self.vocab_size, self._tenant = source, vocab_size, tenant or "default"
        self._dropped = deque[Backend]()
        best_length(np.ones(1), np.ones(1))  # This loads the kernel.
        try:
            source.begin(self._tenant, np.empty(0, np.int32)).close()  # So that faults show now.
        except BaseException:
            source.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def request(self, prompt: Any, *, tenant: str | None = None) -> Request:
        """Start on the answer to a prompt, which is all the ids that the large model has read.

        The prompt is copied from, but never learnt. The answer is learnt for `tenant` alone, which
        is by default the drafter's.
        """
        _check_tenant(tenant)
        while self._dropped:
            self._dropped.pop().close()
        backend = self._source.begin(tenant or self._tenant, checked_ids(prompt, self.vocab_size))
        return Request(backend, self.vocab_size, self._dropped)

    def attach(self, model: M, *, tenant: str | None = None) -> M:
        """Return a view of a transformers model whose `generate` drafts. It shares the weights."""
        from foreword.engine.drafting.for_transformers import attached

        _check_tenant(tenant)
        return attached(model, self.vocab_size, lambda prompt: self.request(prompt, tenant=tenant))

    def close(self) -> None:
        """Save what it has learnt, if it has a directory, and end it."""
        self._source.close()


def _check_tenant(tenant: object) -> None:
    if not (tenant is None or is_name(tenant)):
        raise InputError(f"'tenant' must be a string of 1 to {MAX_NAME} characters, without NUL")
