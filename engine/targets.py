"""What `replay` reads its text into: a model of its own, or a running server."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Protocol

from foreword.engine.coordinator import Scored
from foreword.engine.crew import Crew
from foreword.engine.flags import Flags
from foreword.engine.interrupts import Interrupts
from foreword.engine.learner import Passage
from foreword.engine.opening import open_learner, save_learner
from foreword.engine.report import from_columns
from foreword.engine.storage.directory import Directory, holds_state, read_state
from foreword.protocol import api
from foreword.protocol.client import Client
from foreword.protocol.errors import InputError, Unreachable
from foreword.protocol.lines import Masks, Unmasker, pieces
from foreword.workers.device import find_cupy

Listener = Callable[[Scored, int, Callable[[], list[str]]], None]
"""Gets scores, the bytes that they account for, and a way to the tokens as they are shown."""


class Target(Protocol):
    experts: tuple[str, ...]
    device: str
    by_line: bool
    """Whether it needs text in whole lines."""

    def read(self, text: str, learn: bool, listener: Listener) -> None:
        """Nothing is in flight afterwards, so all is scored while a pipe waits."""

    def finish(self) -> None: ...


class Local:
    def __init__(
        self,
        flags: Flags,
        device: str,
        load: Path | None,
        save: Path | None,
        masks: Masks,
        stream: str,
        interrupts: Interrupts,
        stack: ExitStack,
    ) -> None:
        api.check({"v": api.VERSION, "op": "close", "stream": stream})
        if device == "cuda":
            find_cupy()
        self._masks, self._saving, self.by_line = masks, False, bool(masks)
        in_place = load and save and load.resolve() == save.resolve()
        stored = read_state(load) if load and not (in_place and load.exists()) else None
        self._directory = stack.enter_context(Directory(save)) if save else None
        if self._directory:
            if not in_place and holds_state(self._directory.folder):
                raise InputError(
                    f"{save}: holds a state already: add --load {save} to go on from it"
                )
            stored = self._directory.recover() or stored or (read_state(load) if load else None)
        settings = flags.settings(stored.tree["settings"] if stored else None, load)
        crew = stack.enter_context(closing(Crew(device)))
        self._learner = open_learner(
            settings, stored, crew, lambda: None if self._saving else interrupts.check()
        )
        self._stream = self._learner.stream(stream)
        self.experts, self.device = settings.experts, self._learner.engine.device

    def read(self, text: str, learn: bool, listener: Listener) -> None:
        text, masked = self._masks.apply(text)
        unmasker = Unmasker(self._stream.tokeniser.held, masked)

        def heard(passage: Passage) -> None:
            if not self._saving:
                listener(
                    passage.scored, passage.tokens.size, lambda: unmasker.restore(passage.shown())
                )

        self._learner.run(self._learner.read(self._stream, text, (), learn, heard))
        self._learner.engine.drain()

    def finish(self) -> None:
        if self._directory:
            self._saving = True
            # The text is in no log, so this snapshot must not pass for one that a log rebuilds.
            self._learner.totals.records += 1
            save_learner(self._learner, self._directory)


class Remote:
    by_line = True

    def __init__(
        self,
        client: Client,
        endpoint: str,
        flags: Flags,
        stream: str,
        interrupts: Interrupts,
        stack: ExitStack,
    ) -> None:
        self._client, self._stream, self._interrupts = (
            stack.enter_context(client),
            stream,
            interrupts,
        )
        self._cursor: int | None = None
        with interrupts.allowed():
            stats = client.stats()
        theirs = {
            name: stats["settings"][name]
            for name in ("experts", "order", "seed", "pretokenized", "recipes")
        }
        self.experts, self.device = flags.settings(theirs, endpoint).experts, stats["device"]

    def read(self, text: str, learn: bool, listener: Listener) -> None:
        parts = list(pieces(text))
        for start in range(0, len(parts), 8):
            part = "".join(parts[start : start + 8])
            with self._interrupts.allowed():
                if learn:
                    reply = self._client.feed(part, stream=self._stream, scores=True)
                else:
                    reply = self._client.score(
                        part, stream=self._stream, more=True, cursor=self._cursor
                    )
                    self._cursor = reply["cursor"]
            if reply["scores"] is None:
                raise Unreachable("the connection broke, and some scores were lost with it")
            listener(
                from_columns(reply["scores"]),
                reply["scores"]["bytes"],
                reply["scores"]["tokens"].copy,
            )

    def finish(self) -> None:
        """The server keeps its own state."""
