"""One tenant's model: an engine of its own, its latest conversations, and its files."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from foreword.engine.config.budget import ROW
from foreword.engine.config.settings import Settings
from foreword.engine.core.checkpoint import open_learner, save_learner, settings_of
from foreword.engine.core.draft_stream import DraftStream
from foreword.engine.storage.directory import Directory
from foreword.engine.storage.log import Record
from foreword.protocol.errors import InputError
from foreword.protocol.messages import Forget, Ids

_FIXED, _FOR_ID, _FOR_ROW = 2_400_000, 16, ROW + 16
"""Bytes for the mixer, and for each id and n-gram with the index of its followers."""
_UNBOUNDED = 256_000_000
"""Stands for the budget where there is none, so that finished conversations still go in time."""
_LEAST_LOG = 5000
"""Tokens between snapshots. They are further apart as the table grows."""


class Tenant:
    """Learns answers. It opens `folder` at once if that exists, or if it is to `log` them."""

    def __init__(self, settings: Settings, folder: Path, log: bool) -> None:
        self._folder, self._log = folder, log
        self._idle = list[DraftStream]()
        """The streams of finished requests, oldest first, for their conversations' next turns."""
        self._unlogged = dict[DraftStream, bytearray]()
        """Each open stream's answer since the last snapshot."""
        self._directory, self._unsaved, self._idle_bytes = None, 0, 0
        with ExitStack() as stack:
            stored = None
            if log or folder.exists():
                self._directory = stack.enter_context(Directory(folder))
                stored = self._directory.recover()
            if stored and (size := settings_of(stored).vocab_size) != settings.vocab_size:
                raise InputError(f"{folder}: has learnt {size} ids, not {settings.vocab_size}")
            self._learner = open_learner(settings, stored, quiet=True)
            if self._directory and self._learner.totals.records != (stored and stored.reach):
                save_learner(self._learner, self._directory)
            self._stack = stack.pop_all()

    @property
    def busy(self) -> bool:
        return bool(self._unlogged)

    @property
    def nbytes(self) -> int:
        """About how much memory it takes, but for its open requests."""
        engine = self._learner.engine
        table = _FOR_ID * len(engine.alphabet) + _FOR_ROW * len(engine.experts.table or ())
        return _FIXED + table + self._idle_bytes

    def begin(self, prompt: Ids) -> DraftStream:
        """Return a stream after `prompt`, reading only what no finished request had.

        Its drafts are the same either way.
        """
        for stream in reversed(self._idle):
            if shared := stream.past.shared_with(prompt):
                self._idle.remove(stream)
                self._idle_bytes -= stream.past.nbytes
                stream.past.cut(shared)
                break
        else:
            stream, shared = DraftStream(self._learner.engine), 0
        stream.past.add(prompt[shared:])
        self._unlogged[stream] = bytearray()
        return stream

    def learn(self, stream: DraftStream, ids: Ids) -> None:
        stream.learn(ids)
        self._learner.totals.tokens += len(ids)
        self._unsaved += len(ids)
        if self._log:
            self._unlogged[stream] += ids.data

    def end(self, stream: DraftStream) -> None:
        """Log a stream's answer. After a crash that restores the counts, but not the mixer."""
        answer, engine = self._unlogged.pop(stream), self._learner.engine
        stream.restart()
        self._idle.append(stream)
        self._idle_bytes += stream.past.nbytes
        while self._idle_bytes > (engine.settings.memory or _UNBOUNDED) // 4:
            self._idle_bytes -= (oldest := self._idle.pop(0)).past.nbytes
            oldest.close()
        if self._directory and answer:
            self._directory.append(Record("answer", ids=bytes(answer), overheard=True))
            self._learner.totals.records += 1
            self._directory.append(Record("answer", close=True, overheard=True))
            self._learner.totals.records += 1
            if self._unsaved > max(_LEAST_LOG, len(engine.experts.table or ()) // 16):
                self.save()

    def warm_up(self) -> None:
        """Use every kernel, those of an eviction too. That spoils the model."""
        ids, engine = np.zeros(2, np.int32), self._learner.engine
        self.learn(stream := self.begin(ids), ids)
        stream.draft(2, 0.0)
        stream.past.cut(1)
        engine.submit(Forget(ids[:0], 1.0), None)
        engine.drain()

    def save(self) -> None:
        """Write a snapshot, if anything has been learnt since the last."""
        if self._unsaved:
            self._directory = self._directory or self._stack.enter_context(Directory(self._folder))
            self._learner.totals.records += 1  # What the mixer has learnt is in no log.
            save_learner(self._learner, self._directory)
            self._unsaved = 0
            for answer in self._unlogged.values():
                answer.clear()

    def close(self) -> None:
        self._stack.close()
