"""`foreword demo`: a page to type in, served to this machine only."""

import json
import secrets
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from pathlib import Path
from typing import Any

from foreword.engine.config.loader import Flags
from foreword.engine.core.checkpoint import open_learner
from foreword.engine.interrupts import Interrupts
from foreword.engine.storage.log import Record
from foreword.engine.suggest.local_backend import LocalBackend, prepare, shared_model
from foreword.engine.suggest.predictor import Predictor
from foreword.engine.suggest.words import PIECE, Cursor, is_word
from foreword.protocol.errors import ForewordError, InputError

LONGEST = 2000
"""Characters in the page's line."""
SHOWN = 5
_PAGE = files(__package__).joinpath("demo.html").read_text(encoding="utf-8")


class Demo:
    """Answers the page. A state with no shared model gets a temporary one that learns each line."""

    def __init__(self, folder: Path, profile: str) -> None:
        prepare(folder, english=True)
        stored = shared_model(folder)
        self._scratch_model = None if stored else open_learner(Flags({}).settings(), None)
        self._backend = LocalBackend(stored or self._scratch_model, folder, True, folder)
        self._predictor = Predictor(self._backend, profile, False)
        self._profile = profile
        self._surprise: dict[str, float | None] = {}
        self.typed("")
        if self._scratch_model:
            self._teach("\n")  # This loads its kernels.

    def typed(self, text: str) -> dict[str, Any]:
        suggestions = self._predictor.suggest(text, SHOWN, phrases=True)
        backend, before = self._backend, Cursor.after(text).before
        with backend.guard():
            suggester = backend.profile_handlers.suggester(self._profile)
            memory = backend.profile_handlers.profile(self._profile).memory()
            parts, start = [], 0
            known, self._surprise = self._surprise, {}
            for piece in PIECE.finditer(before):
                if is_word(piece[0]):
                    context, so_far = before[: piece.start()], before[: piece.end()]
                    if so_far not in known:
                        known[so_far] = backend.run(suggester.surprise(context, piece[0], memory))
                    bits = self._surprise[so_far] = known[so_far]
                    parts.append({"gap": context[start:], "word": piece[0], "bits": bits})
                    start = piece.end()
            personal = backend.run(suggester.personal(before, memory))
        return {
            "suggestions": [
                {"text": s.text, "probability": s.probability, "before": text[: s.start]}
                for s in suggestions
            ],
            "words": parts,
            "rest": text[start:],
            "sources": personal.weights,
            "experts": personal.experts,
        }

    def finished(self, text: str) -> dict[str, Any]:
        """Learn a finished line, and return its surprise from before it was learnt."""
        result = self.typed(text + " ")
        self._predictor.learn(text)
        self._teach(text + "\n")
        return result

    def _teach(self, text: str) -> None:
        with self._backend.guard():
            self._surprise = {}
            if self._scratch_model:
                self._scratch_model.run(self._scratch_model.take(Record("demo", text)))
                self._scratch_model.engine.drain()


def serve_demo(folder: Path, profile: str, port: int, interrupts: Interrupts) -> None:
    """Serve the demo page on 127.0.0.1 until a signal comes."""
    nonce = secrets.token_hex()
    policy = f"default-src 'nonce-{nonce}'; connect-src 'self'; img-src data:"

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def log_message(self, *_: Any) -> None:
            pass

        def _reply(self, status: int, kind: str, body: str) -> None:
            self.send_response(status)
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.send_header("Content-Security-Policy", policy)
            self.send_header("X-Frame-Options", "DENY")
            self.end_headers()
            self.wfile.write(body.encode(errors="replace"))

        def _from_the_page(self) -> bool:
            """Check Host and Origin, so that no other open site can read or write the profile."""
            host = self.headers.get("Host", "")
            local = host.partition(":")[0] in ("127.0.0.1", "localhost")
            return local and self.headers.get("Origin") in (None, f"http://{host}")

        def do_GET(self) -> None:
            if not self._from_the_page() or self.path.partition("?")[0] != "/":
                return self.send_error(HTTPStatus.NOT_FOUND)
            page = _PAGE.replace("NONCE", nonce).replace("LONGEST", str(LONGEST))
            self._reply(HTTPStatus.OK, "text/html", page)

        def do_POST(self) -> None:
            action = {"/typed": demo.typed, "/finished": demo.finished}.get(self.path)
            if not (self._from_the_page() and action):
                return self.send_error(HTTPStatus.NOT_FOUND)
            try:
                if not 0 <= (size := int(self.headers.get("Content-Length", 0))) <= 4 * LONGEST:
                    raise InputError(f"a line holds at most {LONGEST:,} characters")
                reply = action(self.rfile.read(size).decode())
            except (ValueError, ForewordError) as error:
                return self._reply(HTTPStatus.BAD_REQUEST, "text/plain", str(error))
            self._reply(HTTPStatus.OK, "application/json", json.dumps(reply))

    try:
        server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    except OSError as error:
        raise InputError(f"--port {port}: {error.strerror}") from None
    with server:
        demo = Demo(folder, profile)
        server.timeout = 0.2
        print(f"Open http://127.0.0.1:{server.server_port}/ and type. Ctrl-C stops.", flush=True)
        while not interrupts.signal:
            server.handle_request()
