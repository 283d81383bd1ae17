"""Access control: where the server listens, and which clients it lets in."""

import glob
import ipaddress
import logging
import os
import socket
import stat
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import zmq
from zmq.utils import z85

from foreword.engine.server.relay import Relay
from foreword.engine.text.reader import Source
from foreword.protocol.errors import InputError
from foreword.protocol.keys import read_pair, read_public
from foreword.protocol.sockets import (
    Context,
    Socket,
    open_socket,
    received,
    send_now,
    split_endpoint,
)

log = logging.getLogger("foreword")


@dataclass(frozen=True)
class Access:
    """The server's access options: its secret key file and the client keys that it allows."""

    key: str | None = None
    allow: Sequence[str] = ()
    """Public key files, and folders of them."""
    insecure: bool = False

    def check(self, endpoints: Sequence[str]) -> None:
        if bool(self.key) != bool(self.allow):
            raise InputError("--key and --allow go together: CURVE alone lets any client in")
        if self.key:
            read_pair(self.key)
            if not [read_public(path) for path in self.files()]:
                raise InputError("--allow names no file ending in .key, so nobody could connect")
        for endpoint in endpoints:
            host = split_endpoint(endpoint)["host"]
            if host and not (_is_loopback(host) or self.key or self.insecure):
                raise InputError(
                    f"{endpoint}: other machines could reach this: "
                    "give --key and --allow (see 'foreword keygen'), or --insecure"
                )

    def files(self) -> list[Path]:
        paths = map(Path, self.allow)
        return [f for path in paths for f in (path.glob("*.key") if path.is_dir() else [path])]

    def grants(self) -> dict[str, list[str]]:
        """Return, for each allowed public key, the profile names and patterns granted to it.

        It reads the files afresh, so that clients can be added and removed while the server runs.
        """
        grants = dict[str, list[str]]()
        for path in self.files():
            with suppress(InputError):
                names = grants.setdefault(read_public(path).decode(), [])
                names.append(glob.escape(path.stem))
                if (listed := path.with_suffix(".profiles")).exists():
                    names += _read_profile_names(listed)
        return grants


def _read_profile_names(path: Path) -> list[str]:
    try:
        lines = "".join(Source(str(path), may_be_empty=True)).split("\n")
    except InputError as error:
        log.warning(f"{error}; it grants no profile")
        return []
    return [line.strip() for line in lines if line.strip()]


def _is_loopback(host: str) -> bool:
    try:
        return host in ("localhost", "lo") or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


class AccessControl:
    """Binds the public sockets, and admits or refuses each new connection (ZeroMQ's ZAP).

    A text connection gets a serial number as its "User-Id", which is the only lasting way to tell
    the senders of a PULL socket apart. Any other gets its public key.
    """

    def __init__(self, access: Access, stack: ExitStack) -> None:
        self._access, self._stack, self._context = access, stack, Context()
        stack.callback(self._context.destroy)
        self.socket = open_socket(zmq.ROUTER, self._context)
        self.socket.bind("inproc://zeromq.zap.01")
        self.admitted = 0
        self.keyed = bool(access.key)
        self.grants: dict[str, list[str]] = {}
        """The result of `Access.grants` at the latest connection."""
        self.text_welcome = False
        """Whether text senders are let in. Until then they wait, so that no text is lost."""
        self._deferred: deque[list[bytes]] = deque(maxlen=10_000)
        self.endpoints: dict[str, str] = {}

    def listen(self, name: str, kind: int, endpoint: str, **options: int) -> Socket:
        bound, parts = open_socket(kind, self._context), split_endpoint(endpoint)
        bound.zap_domain, bound.ipv6 = name.encode(), parts["host"].startswith("[")
        bound.backlog = 1024
        if self._access.key:
            bound.curve_publickey, bound.curve_secretkey = read_pair(self._access.key)
            bound.curve_server = True
        for option, value in options.items():
            setattr(bound, option, value)
        self._stack.callback(bound.close)
        try:
            if parts["path"]:
                self.endpoints[name] = self._bind_path(bound, parts["path"])
            else:
                bound.bind(endpoint.replace("//localhost:", "//127.0.0.1:"))
                self.endpoints[name] = bound.getsockopt_string(zmq.LAST_ENDPOINT)
        except (OSError, zmq.ZMQError) as error:
            reason = os.strerror(error.errno) if error.errno else error
            raise InputError(f"{endpoint}: cannot be bound: {reason}") from None
        return bound

    def _bind_path(self, bound: Socket, path: str) -> str:
        """Bind an ipc path. Unlike ZeroMQ, never delete a file or another server's socket."""
        if path[0] in "@*":
            raise InputError(f"ipc://{path}: give the path of a file, whose permissions guard it")
        if os.path.lexists(path):
            if not stat.S_ISSOCK(os.lstat(path).st_mode):
                raise InputError(f"ipc://{path}: refusing to replace a file that is not a socket")
            with socket.socket(socket.AF_UNIX) as probe, suppress(ConnectionRefusedError):
                probe.settimeout(1)
                probe.connect(path)
                raise InputError(f"ipc://{path}: cannot be bound: Address already in use")
            os.unlink(path)
        with self._socket_permissions():
            if bound.type == zmq.PULL:
                self._stack.callback((relay := Relay(path)).close)
                bound.bind(f"ipc://{relay.inner}")
            else:
                bound.bind(f"ipc://{path}")
        whole = os.path.abspath(path)
        self._stack.callback(Path(whole).unlink, missing_ok=True)
        return f"ipc://{whole if len(os.fsencode(whole)) <= zmq.IPC_PATH_MAX_LEN else path}"

    @contextmanager
    def _socket_permissions(self) -> Iterator[None]:
        """Have a socket's file made for its owner alone, unless others are meant to connect."""
        usual = os.umask(0o077)
        try:
            if self.keyed or self._access.insecure:
                os.umask(usual)
            yield
        finally:
            os.umask(usual)

    def attend(self, before_each: Callable[[], None]) -> None:
        asked = [*self._deferred, *received(self.socket)]
        self._deferred.clear()
        for request in asked:
            peer, _, version, tag, domain, address, _, _, *credentials = request
            if domain == b"text" and not self.text_welcome:
                self._deferred.append(request)
                continue
            before_each()
            self.admitted += 1
            key = z85.encode(credentials[0]) if self.keyed else b""
            self.grants = self._access.grants()
            allowed = not self.keyed or key.decode() in self.grants
            if not allowed:
                log.warning(f"refused a key from {address.decode()} that is not on the allow-list")
            user = b"%d" % self.admitted if domain == b"text" else key
            verdict = [version, tag, b"200" if allowed else b"400", b"", user, b""]
            with suppress(zmq.ZMQError):  # It may have hung up meanwhile.
                send_now(self.socket, [peer, b"", *verdict])
