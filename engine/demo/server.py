"""`foreword demo`: a page to type in, served to whoever on this machine has its token."""

import json
import math
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

from foreword.engine.config.loader import Flags
from foreword.engine.core.checkpoint import open_learner
from foreword.engine.interrupts import Interrupts
from foreword.engine.storage.log import Record
from foreword.engine.suggest.local_backend import (
    LocalBackend,
    implied_languages,
    prepare,
    shared_model,
)
from foreword.engine.suggest.passwords import without_secrets
from foreword.engine.suggest.predictor import Predictor
from foreword.engine.suggest.words import PIECE, Cursor, is_word, key
from foreword.protocol.errors import ForewordError, InputError

LONGEST = 2000
"""Characters in the page's line."""
SHOWN, LISTED = 5, 60
"""How many suggestions, and how many learnt words, the page shows."""
_FEW_WORDS = 8
"""The most words whose surprise a reply with suggestions waits for."""
_SLICE = 0.1
"""Seconds that one request for surprises may hold up the others."""
_CACHED_SURPRISES = 2 * LONGEST
_KINDS = {".css": "text/css", ".js": "text/javascript"}
_NO_TOKEN = "open the whole address that 'foreword demo' printed, with its token"


class Demo:
    """Answers the page, one request at a time.

    A state with no shared model gets a temporary one that learns each line.
    """

    def __init__(
        self, folder: Path, profile: str, language: str | None, pretrained: str | None
    ) -> None:
        languages = prepare(folder, language)
        stored = shared_model(folder)
        languages = languages or implied_languages(folder, stored)
        self._scratch_model = None if stored else open_learner(Flags({}).settings(), None)
        self._backend = LocalBackend(stored or self._scratch_model, languages, folder, pretrained)
        self._predictor = Predictor(self._backend, profile, False)
        self._profile = profile
        self._bits: dict[str, float | None] = {}
        """Each word's surprise, by the line up to that word's end."""
        self.typed("")
        if self._scratch_model:
            self._teach("\n")  # This loads its kernels.

    def typed(self, text: str) -> dict[str, Any]:
        """Return the suggestions after `text`, their weights, and the surprises that come cheap."""
        surprise = self._surprise(text, _SLICE if len(self._unscored(text)) <= _FEW_WORDS else 0)
        backend, handlers = self._backend, self._backend.profile_handlers
        with backend.guard:
            models, profile = handlers.models(self._profile), handlers.profile(self._profile)
            personal = backend.run(models.after(profile.memory(), Cursor.after(text).before))
            weights = {"sources": personal.weights, "experts": personal.prediction.experts}
        suggestions = [
            {"text": each.text, "probability": each.probability, "before": text[: each.start]}
            for each in self._predictor.suggest(text, SHOWN, phrases=True)
        ]
        return {"suggestions": suggestions} | surprise | weights

    def surprise(self, text: str) -> dict[str, Any]:
        """Score some more of the words of `text`. Ask again until none is `unscored`."""
        return self._surprise(text, _SLICE)

    def finished(self, text: str) -> dict[str, Any]:
        """Learn a finished line, and return its surprise from before it was learnt."""
        self._surprise(text + " ", math.inf)
        result = self.typed(text + " ")
        self._predictor.learn(text)
        self._teach(without_secrets(text) + "\n")
        return result

    def learnt(self, part: str) -> dict[str, Any]:
        """Return the commonest learnt words that contain `part`, and how many do."""
        found = [word for word in self._predictor.words() if key(part) in key(word)]
        return {"words": found[:LISTED], "count": len(found)}

    def forget(self, word: str) -> dict[str, Any]:
        self._bits.clear()
        return {"erased": self._predictor.forget(word)}

    def _unscored(self, text: str) -> list[tuple[int, int]]:
        return [span for span in _finished_words(text) if text[: span[1]] not in self._bits]

    def _surprise(self, text: str, seconds: float) -> dict[str, Any]:
        """Score words for so many seconds, and return the scored start of `text` and the rest."""
        if len(self._bits) > _CACHED_SURPRISES:
            self._bits.clear()
        backend, handlers = self._backend, self._backend.profile_handlers
        with backend.guard:
            models = handlers.models(self._profile)
            memory = handlers.profile(self._profile).memory()
            deadline = time.monotonic() + seconds
            # From left to right, so that the model can carry on from the word before.
            for start, end in self._unscored(text) if seconds else ():
                personal = backend.run(models.after(memory, text[:start]))
                number = personal.number(key(text[start:end]))
                chance = 0 if number is None else float(personal.probs[number])
                self._bits[text[:end]] = -math.log2(chance) if chance else None
                if time.monotonic() > deadline:
                    break
        words, done, spans = [], 0, _finished_words(text)
        for start, end in spans:
            if text[:end] not in self._bits:
                break
            bits = self._bits[text[:end]]
            words.append({"gap": text[done:start], "word": text[start:end], "bits": bits})
            done = end
        return {"words": words, "rest": text[done:], "unscored": len(spans) - len(words)}

    def _teach(self, text: str) -> None:
        self._bits.clear()
        if self._scratch_model:
            with self._backend.guard:
                self._scratch_model.run(self._scratch_model.take(Record("demo", text)))
                self._scratch_model.engine.drain()


def _finished_words(text: str) -> list[tuple[int, int]]:
    """Return the start and end of each word before the one that is being typed."""
    return [each.span() for each in PIECE.finditer(Cursor.after(text).before) if is_word(each[0])]


def _page_files(nonce: str) -> dict[str, tuple[str, str]]:
    """Return the media type and text of each of the page's files, by the path of its URL."""
    folder = files(__package__)
    page = folder.joinpath("demo.html").read_text("utf-8")
    found = {"/": ("text/html", page.replace("NONCE", nonce).replace("LONGEST", str(LONGEST)))}
    for file in folder.iterdir():
        if kind := _KINDS.get(Path(file.name).suffix):
            found[f"/{file.name}"] = kind, file.read_text("utf-8")
    return found


def serve_demo(open_demo: Callable[[], Demo], port: int, interrupts: Interrupts) -> None:
    """Serve the demo page on 127.0.0.1 until a signal comes."""
    nonce, token = secrets.token_hex(), secrets.token_urlsafe()
    policy = f"default-src 'nonce-{nonce}'; connect-src 'self'; img-src data:"
    page_files, one_at_a_time = _page_files(nonce), threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def log_message(self, *_: Any) -> None:
            pass

        def _reply(self, status: int, kind: str, body: str) -> None:
            self.send_response(status)
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.send_header("Content-Security-Policy", policy)
            self.send_header("Referrer-Policy", "same-origin")
            self.send_header("X-Frame-Options", "DENY")
            self.send_header("X-Content-Type-Options", "nosniff")
            with suppress(ConnectionError):  # The page may have been closed meanwhile.
                self.end_headers()
                self.wfile.write(body.encode(errors="replace"))

        def _from_the_page(self) -> bool:
            """Check Host and Origin, so that no other open site can read or write the profile."""
            host = self.headers.get("Host", "")
            local = host.partition(":")[0] in ("127.0.0.1", "localhost")
            return local and self.headers.get("Origin") in (None, f"http://{host}")

        def _has_token(self) -> bool:
            """Check the address's token, since every user of the machine can reach the port."""
            given = parse_qs(self.path.partition("?")[2]).get("token", [""])[0]
            if not (has := secrets.compare_digest(given.encode(), token.encode())):
                self._reply(HTTPStatus.FORBIDDEN, "text/plain", _NO_TOKEN)
            return has

        def _text(self) -> str:
            size = int(self.headers.get("Content-Length", 0))
            if 0 <= size <= 4 * LONGEST and len(text := self.rfile.read(size).decode()) <= LONGEST:
                return text
            raise InputError(f"a line holds at most {LONGEST:,} characters")

        def do_GET(self) -> None:
            file = page_files.get(self.path.partition("?")[0])
            if not (self._from_the_page() and file):
                return self.send_error(HTTPStatus.NOT_FOUND)
            if file[0] != "text/html" or self._has_token():
                self._reply(HTTPStatus.OK, *file)

        def do_POST(self) -> None:
            action = {
                "/typed": demo.typed,
                "/surprise": demo.surprise,
                "/finished": demo.finished,
                "/learnt": demo.learnt,
                "/forget": demo.forget,
            }.get(self.path.partition("?")[0])
            if not (self._from_the_page() and action):
                return self.send_error(HTTPStatus.NOT_FOUND)
            if not self._has_token():
                return None
            try:
                text = self._text()
                with one_at_a_time:
                    reply = action(text)
            except (ValueError, ForewordError) as error:
                return self._reply(HTTPStatus.BAD_REQUEST, "text/plain", str(error))
            self._reply(HTTPStatus.OK, "application/json", json.dumps(reply))

    try:
        server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    except OSError as error:
        raise InputError(f"--port {port}: {error.strerror}") from None
    with server:
        demo = open_demo()
        server.timeout = 0.2
        address = f"http://127.0.0.1:{server.server_port}/?token={token}"
        print(f"Open {address} and type. Ctrl-C stops.", flush=True)
        while not interrupts.signal:
            server.handle_request()
