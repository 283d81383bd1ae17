"""A pass-through for the text socket's `ipc://` connections.

When a Unix socket's peer closes while libzmq is holding back its input, libzmq discards whatever it
has not read: the end of a fast sender's text. A half-close does not have that effect. So ZeroMQ
listens on a private path, and each connection is copied there and ended with a half-close.
"""

import socket
import tempfile
import threading
from contextlib import suppress
from pathlib import Path


class Relay:
    """Listens on a Unix socket, and forwards each connection to ZeroMQ's private path."""

    def __init__(self, path: str) -> None:
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(path)
        self._listener.listen(128)
        self._folder = tempfile.TemporaryDirectory(prefix="foreword-")
        self.inner = str(Path(self._folder.name, "text"))
        """Where ZeroMQ is to listen."""
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while self._listener.fileno() >= 0:
            try:
                outer, _ = self._listener.accept()
                threading.Thread(target=self._forward, args=[outer], daemon=True).start()
            except (OSError, RuntimeError):  # Closed, or out of descriptors or threads for now.
                threading.Event().wait(0.1)

    def _forward(self, outer: socket.socket) -> None:
        with suppress(OSError), outer, socket.socket(socket.AF_UNIX) as inner:
            inner.connect(self.inner)
            back = threading.Thread(target=_copy, args=(inner, outer), daemon=True)
            back.start()
            _copy(outer, inner)
            back.join()

    def close(self) -> None:
        with suppress(OSError), self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
        self._folder.cleanup()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
