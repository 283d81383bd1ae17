"""Starts the worker processes, receives their messages, and replaces those that fail."""

import json
import logging
import os
import secrets
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import zmq

from foreword import __version__
from foreword.engine.core.bell import Bell
from foreword.engine.core.remote_host import MAX_LAG, RemoteHost
from foreword.protocol.errors import ProtocolError, WorkerError
from foreword.protocol.messages import Failed, Hello, Message, Setup, Starting, decode, encode
from foreword.protocol.sockets import Socket, open_socket, received_views, send_now
from foreword.protocol.spec import ExpertSpec
from foreword.workers import ONE_THREAD, compiling
from foreword.workers.devices.select import find_cupy

STARTING = 180.0
"""Seconds that a worker has to load, which may mean compiling its kernels."""
JOINING = 30.0
"""Seconds that an external worker has to load. It has its kernels, and needs only the weights."""
ATTEMPTS = 3
_PING, _TICK = 1.0, 0.05

log = logging.getLogger("foreword")


@dataclass
class _Slot:
    """A remote host, and the worker that serves it now, if any."""

    host: RemoteHost
    peer: tuple[Socket, bytes] | None = None
    process: subprocess.Popen[bytes] | None = None
    restart_at: float = 0.0
    failures: int = 0
    """Failures since a worker last caught up."""
    restarts: int = 0
    cut_off: bool = False


class Supervisor:
    """Keeps a worker running for each remote host.

    Without `timeout`, a failure is an error and workers have no deadline. A worker started here is
    known by a secret that it reads from its standard input, so another local process can neither
    receive its text nor answer for it. It exits when that input closes, even if this process is
    killed. One that joins through the ROUTER `worker_socket` takes over for as long as it stays.
    """

    def __init__(
        self, device: str, timeout: float | None = None, worker_socket: Socket | None = None
    ) -> None:
        if device == "cuda":
            find_cupy()
        self._device, self._timeout = device, timeout
        self._slots: list[_Slot] = []
        self._last_check = 0.0
        self._hub = open_socket(zmq.ROUTER)
        self._hub.sndhwm = 0
        self._hub.bind("tcp://127.0.0.1:*")
        self._routers = [self._hub, worker_socket] if worker_socket else [self._hub]
        self.bell = Bell()
        """Rung by a thread of the engine that has a result, as a worker would send a message."""
        self.sockets: list[Any] = [*self._routers, self.bell.socket]
        """What to wait for, before calling `attend`."""
        self._poller = zmq.Poller()
        for socket in self.sockets:
            self._poller.register(socket, zmq.POLLIN)
        self.device_reason = ""
        """Why `auto` chose the CPU, if it did."""
        self.started = False
        """Until the engine sets this, a worker that keeps failing is an error."""

    def add(self, setup: Setup) -> RemoteHost:
        self._slots.append(slot := _Slot(RemoteHost(setup, durable=self._timeout is not None)))
        self._launch(slot)
        return slot.host

    @property
    def name(self) -> str:
        """Return the name of the workers' device."""
        return next((slot.host.device for slot in self._slots if slot.host.device), "cpu")

    def wait(self) -> None:
        """Block until a worker sends a message, the bell rings, or the workers are due a check."""
        self._poller.poll(round(1000 * _TICK))

    @property
    def has_room(self) -> bool:
        return all(slot.host.has_room for slot in self._slots)

    @property
    def stuck(self) -> bool:
        """Return whether learning is waiting for a worker that keeps failing."""
        return any(s.failures >= ATTEMPTS and s.host.lag >= MAX_LAG for s in self._slots)

    def status(self) -> dict[str, dict[str, Any]]:
        return {
            slot.host.setup.expert: {
                "state": _state(slot.host),
                "device": slot.host.device,
                "pid": slot.process.pid if slot.process else None,
                "remote": bool(slot.peer and not slot.process),
                "restarts": slot.restarts,
            }
            for slot in self._slots
        }

    def attend(self) -> None:
        """Handle the workers' messages, and deal with workers that are silent or dead."""
        now = time.monotonic()
        self.bell.clear()
        for socket in self._routers:
            for identity, *frames in received_views(socket):
                self._receive(socket, bytes(identity), frames[0])
        if now - self._last_check > _TICK:
            self._last_check = now
            for slot in self._slots:
                self._check(slot, now)

    def close(self) -> None:
        """A worker holds nothing that outlives it, so there is nothing to wait for."""
        for slot in self._slots:
            self._dismiss(slot)
        self._hub.close()
        self.bell.close()

    def _launch(self, slot: _Slot) -> None:
        identity = secrets.token_hex().encode()
        endpoint = self._hub.getsockopt_string(zmq.LAST_ENDPOINT)
        model = json.loads(slot.host.setup.recipe)["model"]
        slot.host.heard = time.monotonic()
        try:
            slot.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "foreword.workers", model, self._device, endpoint],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                bufsize=0,
                env=os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)},
                process_group=0 if os.name == "posix" else None,  # Ctrl-C is for the coordinator.
            )
            assert slot.process.stdin
            slot.process.stdin.write(identity + b"\n")
            if self._timeout and sys.platform != "win32":  # Requests come before learning.
                os.setpriority(os.PRIO_PROCESS, slot.process.pid, os.nice(0) + 5)
        except OSError as error:
            return self._handle_failure(slot, f"could not be started: {error.strerror}")
        slot.peer = self._hub, identity

    def _receive(self, socket: Socket, identity: bytes, frame: memoryview) -> None:
        slot = next((slot for slot in self._slots if slot.peer == (socket, identity)), None)
        if slot is None and socket is self._hub:
            return
        try:
            message = decode(frame)
        except ProtocolError:
            message = Failed("it sent a malformed message")
        if slot is None:
            return self._admit(socket, identity, message)
        host, absent = slot.host, slot.host.absent
        if isinstance(message, Starting) and slot.process:
            self.device_reason = message.device_reason
            return compiling.announce() if message.compiling else None
        if isinstance(message, Hello) and host.device is None:
            return host.fill(partial(self._send, slot))
        try:
            if isinstance(message, Failed):
                raise ProtocolError(message.reason[:500])
            host.receive(message)
        except ProtocolError as error:
            return self._handle_failure(slot, f"failed: {error}")
        if absent and not host.absent:
            slot.failures = 0
            log.info(f"the {host.setup.expert} worker has caught up")

    def _admit(self, socket: Socket, identity: bytes, hello: Message) -> None:
        """Give a slot to a worker that joins through the worker socket, or reject it."""
        if not isinstance(hello, Hello):
            reason = "this socket is for workers, which begin with Hello"
        elif hello.release != __version__:
            reason = f"the worker must be of the server's release, {__version__}"
        else:
            experts = ", ".join(self.status()) or "none"
            reason = f"there is no free place for it; the neural experts are: {experts}"
            for slot in self._slots:
                expert = slot.host.setup.expert
                if hello.expert in ("", expert) and (slot.process or not slot.peer):
                    log.info(f"a worker has joined to run {expert}")
                    self._dismiss(slot)
                    slot.host.vacate()
                    slot.peer = socket, identity
                    return slot.host.fill(partial(self._send, slot))
        _reject(socket, identity, reason)

    def _send(self, slot: _Slot, frame: bytes) -> None:
        assert slot.peer
        try:
            send_now(slot.peer[0], [slot.peer[1], frame])
        except zmq.ZMQError:
            slot.cut_off = True

    def _check(self, slot: _Slot, now: float) -> None:
        host, silence = slot.host, now - slot.host.heard
        if not slot.peer:
            if now >= slot.restart_at:
                self._launch(slot)
        elif slot.process and (status := slot.process.poll()) is not None:
            if not self._hub.poll(0):  # Or its last words, which say more, may be waiting.
                cause = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
                self._handle_failure(slot, cause)
        elif slot.cut_off and not slot.process:
            self._handle_failure(slot, "has left")
        elif self._timeout is None:
            pass
        elif host.device and not host.busy:
            if silence > _PING:
                host.ping()
        elif silence > self._longest_silence(slot, self._timeout):
            self._handle_failure(slot, f"did not answer for {silence:.0f} seconds")
        elif silence > host.spec.patience and host.device and not host.absent:
            log.warning(f"the {host.setup.expert} worker is late: answering without it")
            host.give_up_waiting()

    def _longest_silence(self, slot: _Slot, timeout: float) -> float:
        """Return the seconds after which a worker counts as dead. A slow kind gets longer."""
        if not slot.host.device:
            return STARTING if slot.process else JOINING
        return timeout * max(slot.host.spec.patience / ExpertSpec.patience, 1)

    def _handle_failure(self, slot: _Slot, cause: str) -> None:
        """Drop a failed worker and schedule its replacement, or raise `WorkerError`."""
        problem = f"the {slot.host.setup.expert} worker {cause}"
        if self._timeout is None or (slot.failures + 1 >= ATTEMPTS and not self.started):
            raise WorkerError(problem)
        pause = min(2**slot.failures // 2, 30)
        log.warning(f"{problem}; starting another" + (f" in {pause} s" if pause else ""))
        self._dismiss(slot)
        slot.host.vacate()
        slot.restart_at = time.monotonic() + pause
        slot.failures += 1
        slot.restarts += 1

    def _dismiss(self, slot: _Slot) -> None:
        if slot.process:
            with slot.process:
                slot.process.kill()
        elif slot.peer:
            _reject(*slot.peer, "the server has dropped this worker")
        slot.peer, slot.process, slot.cut_off = None, None, False


def _state(host: RemoteHost) -> str:
    if not host.device:
        return "starting"
    return "behind" if host.absent else "ready"


def _reject(socket: Socket, identity: bytes, reason: str) -> None:
    with suppress(zmq.ZMQError):
        send_now(socket, [identity, encode(Failed(reason))])
