"""The backends that `replay` feeds its text to: a local model, or a running server."""

import logging
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Protocol

from foreword.engine.config.loader import Flags
from foreword.engine.config.settings import CHANGEABLE, Settings
from foreword.engine.core.batcher import Keep
from foreword.engine.core.checkpoint import open_learner, save_learner, settings_for
from foreword.engine.core.scored import Scored
from foreword.engine.core.supervisor import Supervisor
from foreword.engine.core.text_stream import Passage
from foreword.engine.evaluation.report import from_columns
from foreword.engine.interrupts import Interrupts
from foreword.engine.storage.directory import (
    Directory,
    Stored,
    has_starter,
    holds_state,
    read_state,
)
from foreword.engine.text.tokenise import Tokens
from foreword.protocol import api
from foreword.protocol.client import Client, Text
from foreword.protocol.errors import InputError, Unreachable
from foreword.protocol.lines import Unmasker, pieces
from foreword.protocol.masking import NEW_LINE, mask_piece, mask_tokens

_WRAPPED = re.compile(r"<s> .* </s> *$", re.MULTILINE)

_OPTIONAL = "arpa", "vocab_size", "tokenizer", "preset", *CHANGEABLE
"""The settings that a server may report as none."""

log = logging.getLogger("foreword")

Listener = Callable[[Scored, int, Callable[[], list[str]]], None]
"""Gets scores, the bytes that they account for, and a function for the tokens' display form."""
GPU_MESSAGE = 4096
"""Tokens in a message to a GPU. Steps that divide it come whole, and so can each be one graph."""


class Backend(Protocol):
    """A model that `replay` can feed text to and get scores from."""

    experts: tuple[str, ...]
    device: str
    device_reason: str | None
    """Why `--device auto` chose the CPU, if it did."""
    by_line: bool
    """Whether it needs text in whole lines."""

    def read(self, text: str | Tokens, learn: bool, listener: Listener) -> None:
        """Score text, and learn it if `learn`. `listener` may be called during a later call."""

    def settle(self) -> None:
        """Wait until all that has been read is scored."""

    def finish(self) -> None: ...


def _starting_state(
    load: Path | None, save: Path | None, stack: ExitStack
) -> tuple[Stored | None, Directory | None]:
    """Return the state to load and the directory to save in, which a failed load never creates."""
    if load and has_starter(load) and not holds_state(load):  # Only a Predictor has used it.
        load = None
    in_place = load and save and load.exists() and load.resolve() == save.resolve()
    stored = read_state(load) if load and not in_place else None
    if not save:
        return stored, None
    directory = stack.enter_context(Directory(save))
    if not in_place and holds_state(save):
        raise InputError(f"{save}: holds a state already: add --load {save} to go on from it")
    found = directory.recover()
    return (found or read_state(save) if in_place else stored), directory


class LocalModel:
    """A backend that runs its own model, and can load and save its state."""

    def __init__(
        self,
        flags: Flags,
        device: str,
        load: Path | None,
        save: Path | None,
        stream: str,
        interrupts: Interrupts,
        stack: ExitStack,
        frozen: bool = False,
        spelling: bool | None = None,
    ) -> None:
        api.check({"v": api.VERSION, "op": "close", "stream": stream})
        supervisor = stack.enter_context(closing(Supervisor(device)))
        self._saving = False
        stored, self._directory = _starting_state(load, save, stack)
        settings = settings_for(flags, stored, load)
        self._learner = open_learner(
            settings,
            stored,
            supervisor,
            lambda: None if self._saving else interrupts.check(),
            flags,
        )
        self._stream = self._learner.stream(stream)
        self._line, self.by_line = NEW_LINE, bool(self._learner.masks)
        self._check_markers = settings.pretokenized
        """Whether the first line is yet to be checked for written markers."""
        # A frozen ARPA file alone learns nothing, and so is scored as KenLM scores it.
        like_kenlm = frozen and settings.experts == ("arpa",)
        self._stream.spelt = not like_kenlm if spelling is None else spelling
        self.experts, self.device = settings.experts, self._learner.engine.device
        self.device_reason = supervisor.device_reason or None
        if self.device != "cpu":
            self._learner.engine.batch = GPU_MESSAGE

    def read(self, text: str | Tokens, learn: bool, listener: Listener) -> None:
        masks, written = self._learner.masks, self._stream.tokeniser.written
        tokens: Sequence[str] = ()
        given = ("", text.words) if isinstance(text, Tokens) else (text, ())
        self._learner.engine.alphabet.check(*given)
        if isinstance(text, Tokens):
            tags = text.tags
            tokens, piece = mask_tokens(masks, self._line, text.words, written)
        else:
            tags, piece = (), mask_piece(masks, self._line, text)
        text, masked, self._line = piece
        if self._check_markers and _WRAPPED.match(text):
            log.warning("<s> and </s> are read as words: each line is a sentence without them")
        self._check_markers = False
        unmasker = Unmasker(self._stream.tokeniser.held, masked)

        def on_scored(passage: Passage) -> None:
            if not self._saving:
                size = passage.tokens.size
                listener(passage.scored, size, lambda: unmasker.restore(passage.shown()))

        self._stream.keep = Keep.ALL if learn else Keep.CONTEXT
        self._learner.run(self._learner.read(self._stream, text, tokens, on_scored, tags=tags))

    def settle(self) -> None:
        self._learner.engine.drain()

    def finish(self) -> None:
        if self._directory:
            self._saving = True
            # The text is in no log, so this snapshot must not pass for one that a log rebuilds.
            self._learner.totals.records += 1
            save_learner(self._learner, self._directory)


def _check_agreement(flags: Flags, reported: dict[str, Any], endpoint: str) -> None:
    """Refuse model flags that differ from the settings that a server reports."""
    theirs = {n: reported[n] for n in ("experts", "order", "seed", "pretokenized", "recipes")}
    theirs |= {name: reported[name] for name in _OPTIONAL if reported.get(name)}
    settings = flags.settings(theirs, endpoint)
    if settings.budget != Settings(**theirs).budget:
        raise InputError(f"{endpoint}: only 'serve' can change its --memory or --half-life")
    if settings.experts != tuple(theirs["experts"]):
        raise InputError(f"{endpoint}: only 'serve' can add or drop its experts")


class RemoteModel:
    """A backend that sends the text to a running server."""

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
        self._client = stack.enter_context(client)
        self._stream, self._interrupts = stream, interrupts
        self._cursor: int | None = None
        with interrupts.allowed():
            stats = client.stats()
        if flags != Flags({}):  # Or else the server's experts need not be installed here.
            _check_agreement(flags, stats["settings"], endpoint)
        self.experts, self.device = tuple(stats["settings"]["experts"]), stats["device"]
        self.device_reason = stats.get("device_reason")

    def read(self, text: str | Tokens, learn: bool, listener: Listener) -> None:
        parts: Sequence[Text]
        if isinstance(text, Tokens):
            parts, tags = [text.words], text.tags
        else:
            lines, tags = list(pieces(text)), None
            parts = ["".join(lines[start : start + 8]) for start in range(0, len(lines), 8)]
        for part in parts:
            with self._interrupts.allowed():
                if learn:
                    reply = self._client.feed(part, stream=self._stream, scores=True, tags=tags)
                else:
                    reply = self._client.score(
                        part, stream=self._stream, more=True, cursor=self._cursor, tags=tags
                    )
                    self._cursor = reply["cursor"]
            if (scores := reply["scores"]) is None:
                raise Unreachable("the connection broke, and some scores were lost with it")
            listener(from_columns(scores), scores["bytes"], scores["tokens"].copy)

    def settle(self) -> None:
        """Do nothing, since `read` waits for each reply."""

    def finish(self) -> None:
        """Do nothing, since the server saves its own state."""
