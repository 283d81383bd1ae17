"""A socket by which any thread can end another's wait for its sockets."""

import socket
import threading


class Bell:
    """Its `socket` is readable from a `ring` until the next `clear`."""

    def __init__(self) -> None:
        self.socket, self._writer = socket.socketpair()
        self._lock, self._rung = threading.Lock(), False

    def ring(self) -> None:
        """Once it is closed, this does nothing."""
        with self._lock:
            if not self._rung and self._writer.fileno() >= 0:
                self._rung = True
                self._writer.send(b"!")

    def clear(self) -> None:
        with self._lock:
            if self._rung:
                self._rung = False
                self.socket.recv(1)

    def close(self) -> None:
        with self._lock:
            self._rung = False
            self._writer.close()
            self.socket.close()
