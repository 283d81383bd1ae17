"""The worker processes: starting them, hearing them, and replacing those that fail."""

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
from foreword.engine.seat import MAX_LAG, Seat
from foreword.protocol.errors import ProtocolError, WorkerError
from foreword.protocol.messages import Failed, Hello, Message, Setup, Starting, decode, encode
from foreword.protocol.sockets import Socket, open_socket, received
from foreword.workers import ONE_THREAD, compiling
from foreword.workers.device import find_cupy

LATE = 2.0
"""Seconds after which answers go out without a worker. What the model learns is not affected."""
STARTING = 180.0
"""Seconds that a worker has to load, which may mean compiling its kernels."""
JOINING = 30.0
"""The same for one from elsewhere, which has its kernels and needs only the weights."""
ATTEMPTS = 3
_PING, _TICK = 1.0, 0.05

log = logging.getLogger("foreword")


@dataclass
class _Post:
    """A seat and whoever is in it."""

    seat: Seat
    peer: tuple[Socket, bytes] | None = None
    process: subprocess.Popen[bytes] | None = None
    restart_at: float = 0.0
    failures: int = 0
    """Since a worker was last level."""
    restarts: int = 0
    cut_off: bool = False


class Crew:
    """Keeps a worker in each seat. Without `timeout`, a failure is an error and nobody is hurried.

    A worker started here is known by a secret that it reads from its standard input, so another
    local process can neither receive its text nor answer for it. It exits when that input closes,
    which happens even if this process is killed. One that joins through the ROUTER `door` takes
    over from it, for as long as it stays.
    """

    def __init__(
        self, device: str, timeout: float | None = None, door: Socket | None = None
    ) -> None:
        if device == "cuda":
            find_cupy()
        self._device, self._timeout = device, timeout
        self._posts: list[_Post] = []
        self._hub, self._ticked = open_socket(zmq.ROUTER), 0.0
        self._hub.sndhwm = 0
        self._hub.bind("tcp://127.0.0.1:*")
        self.sockets = [self._hub, door] if door else [self._hub]
        self._poller = zmq.Poller()
        for socket in self.sockets:
            self._poller.register(socket, zmq.POLLIN)
        self.device_reason = ""
        """Why `auto` chose the CPU, if it did."""
        self.started = False
        """Until the engine sets this, a worker that keeps failing is an error."""

    def add(self, setup: Setup) -> Seat:
        self._posts.append(post := _Post(Seat(setup, durable=self._timeout is not None)))
        self._launch(post)
        return post.seat

    @property
    def name(self) -> str:
        """Of the workers' device."""
        return next((post.seat.device for post in self._posts if post.seat.device), "cpu")

    def wait(self) -> None:
        """Until a worker speaks, or it is time to check on them."""
        self._poller.poll(round(1000 * _TICK))

    @property
    def has_room(self) -> bool:
        return all(post.seat.has_room for post in self._posts)

    @property
    def stuck(self) -> bool:
        """Whether learning is waiting for a worker that keeps failing."""
        return any(p.failures >= ATTEMPTS and p.seat.lag >= MAX_LAG for p in self._posts)

    def status(self) -> dict[str, dict[str, Any]]:
        return {
            post.seat.setup.expert: {
                "state": "starting"
                if not post.seat.device
                else "behind"
                if post.seat.absent
                else "ready",
                "device": post.seat.device,
                "pid": post.process.pid if post.process else None,
                "remote": bool(post.peer and not post.process),
                "restarts": post.restarts,
            }
            for post in self._posts
        }

    def attend(self) -> None:
        """Take in what the workers have said, and deal with those that are silent or dead."""
        now = time.monotonic()
        for socket in self.sockets:
            for identity, *frames in received(socket):
                self._hear(socket, identity, frames[0])
        if now - self._ticked > _TICK:
            self._ticked = now
            for post in self._posts:
                self._check(post, now)

    def close(self) -> None:
        """A worker holds nothing that outlives it, so there is nothing to wait for."""
        for post in self._posts:
            self._dismiss(post)
        self._hub.close()

    def _launch(self, post: _Post) -> None:
        identity, endpoint = (
            secrets.token_hex().encode(),
            self._hub.getsockopt_string(zmq.LAST_ENDPOINT),
        )
        model, post.seat.heard = json.loads(post.seat.setup.recipe)["model"], time.monotonic()
        try:
            post.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "foreword.workers", model, self._device, endpoint],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                bufsize=0,
                env=os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)},
                process_group=0 if os.name == "posix" else None,  # Ctrl-C is for the coordinator.
            )
            assert post.process.stdin
            post.process.stdin.write(identity + b"\n")
            if self._timeout and sys.platform != "win32":  # Requests come before learning.
                os.setpriority(os.PRIO_PROCESS, post.process.pid, os.nice(0) + 5)
        except OSError as error:
            return self._lose(post, f"could not be started: {error.strerror}")
        post.peer = self._hub, identity

    def _hear(self, socket: Socket, identity: bytes, frame: bytes) -> None:
        post = next((post for post in self._posts if post.peer == (socket, identity)), None)
        if post is None and socket is self._hub:
            return
        try:
            message = decode(frame)
        except ProtocolError:
            message = Failed("it sent a malformed message")
        if post is None:
            return self._admit(socket, identity, message)
        seat, absent = post.seat, post.seat.absent
        if isinstance(message, Starting) and post.process:
            self.device_reason = message.device_reason
            return compiling.announce() if message.compiling else None
        if isinstance(message, Hello) and seat.device is None:
            return seat.fill(partial(self._send, post))
        try:
            if isinstance(message, Failed):
                raise ProtocolError(message.reason[:500])
            seat.receive(message)
        except ProtocolError as error:
            return self._lose(post, f"failed: {error}")
        if absent and not seat.absent:
            post.failures = 0
            log.info(f"the {seat.setup.expert} worker has caught up")

    def _admit(self, socket: Socket, identity: bytes, hello: Message) -> None:
        if not isinstance(hello, Hello):
            reason = "this socket is for workers, which begin with Hello"
        elif hello.release != __version__:
            reason = f"the worker must be of the server's release, {__version__}"
        else:
            experts = ", ".join(self.status()) or "none"
            reason = f"there is no free place for it; the neural experts are: {experts}"
            for post in self._posts:
                expert = post.seat.setup.expert
                if hello.expert in ("", expert) and (post.process or not post.peer):
                    log.info(f"a worker has joined to run {expert}")
                    self._dismiss(post)
                    post.seat.vacate()
                    post.peer = socket, identity
                    return post.seat.fill(partial(self._send, post))
        _turn_away(socket, identity, reason)

    def _send(self, post: _Post, frame: bytes) -> None:
        assert post.peer
        try:
            post.peer[0].send_multipart([post.peer[1], frame], zmq.DONTWAIT)
        except zmq.ZMQError:
            post.cut_off = True

    def _check(self, post: _Post, now: float) -> None:
        seat, silence = post.seat, now - post.seat.heard
        if not post.peer:
            if now >= post.restart_at:
                self._launch(post)
        elif post.process and (status := post.process.poll()) is not None:
            if not self._hub.poll(0):  # Or its last words, which say more, may be waiting.
                cause = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
                self._lose(post, cause)
        elif post.cut_off and not post.process:
            self._lose(post, "has left")
        elif self._timeout is None:
            pass
        elif seat.device and not seat.busy:
            if silence > _PING:
                seat.ping()
        elif silence > (self._timeout if seat.device else STARTING if post.process else JOINING):
            self._lose(post, f"did not answer for {silence:.0f} seconds")
        elif silence > LATE and seat.device and not seat.absent:
            log.warning(f"the {seat.setup.expert} worker is late: answering without it")
            seat.give_up_waiting()

    def _lose(self, post: _Post, cause: str) -> None:
        problem = f"the {post.seat.setup.expert} worker {cause}"
        if self._timeout is None or (post.failures + 1 >= ATTEMPTS and not self.started):
            raise WorkerError(problem)
        pause = min(2**post.failures // 2, 30)
        log.warning(f"{problem}; starting another" + (f" in {pause} s" if pause else ""))
        self._dismiss(post)
        post.seat.vacate()
        post.restart_at, post.failures = time.monotonic() + pause, post.failures + 1
        post.restarts += 1

    def _dismiss(self, post: _Post) -> None:
        if post.process:
            with post.process:
                post.process.kill()
        elif post.peer:
            _turn_away(*post.peer, "the server has dropped this worker")
        post.peer, post.process, post.cut_off = None, None, False


def _turn_away(socket: Socket, identity: bytes, reason: str) -> None:
    with suppress(zmq.ZMQError):
        socket.send_multipart([identity, encode(Failed(reason))], zmq.DONTWAIT)
