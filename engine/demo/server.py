"""`foreword demo`: a page to type in, served to whoever on this machine has its token."""

import json
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

from foreword.engine.demo.answers import LONGEST, Demo
from foreword.engine.interrupts import Interrupts
from foreword.protocol.errors import ForewordError, InputError

_KINDS = {".css": "text/css", ".js": "text/javascript"}
_NO_TOKEN = "open the whole address that 'foreword demo' printed, with its token"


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
                "/keys": demo.pressed,
                "/correct": demo.correct,
                "/undo": demo.undo,
                "/phrases": demo.phrases,
                "/remove-phrase": demo.remove_phrase,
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
