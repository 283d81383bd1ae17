"""Runs the command of `--exec` for each alert, and again for as long as it fails."""

import json
import logging
import os
import signal
import subprocess
import time
from collections import deque
from contextlib import suppress
from typing import IO

from foreword.engine.logwatch.reports import Event
from foreword.protocol.errors import ForewordError

COMMAND_TIMEOUT = 60
MOST_WAITING = 10_000
"""Undelivered alerts at which watching stops, so that none has to be dropped."""
_FIRST_PAUSE = 1.0  # Seconds before a retry. Each failure doubles the pause.
_LONGEST_PAUSE = 60.0

log = logging.getLogger("foreword")


class Outbox:
    """Alerts that the command has yet to accept by exiting with 0. With no command, they wait."""

    def __init__(self, command: str | None, output: IO[str] | None = None) -> None:
        self._command, self._output = command, output
        self.waiting = deque[Event]()
        self._pause, self._due = _FIRST_PAUSE, 0.0

    @property
    def full(self) -> bool:
        return bool(self._command) and len(self.waiting) >= MOST_WAITING

    def send(self, alert: Event) -> None:
        """Try an alert at once, even if others wait: the command may fail only on those."""
        if self._command:
            self.waiting.append(alert)
            if self._run(self._command, alert):
                self.waiting.pop()
            elif len(self.waiting) == 1:
                self._pause, self._due = _FIRST_PAUSE, time.monotonic() + _FIRST_PAUSE

    def retry(self) -> None:
        """If a retry is due, send waiting alerts until one fails, and move that to the back."""
        while self._command and self.waiting and time.monotonic() >= self._due:
            if self._run(self._command, self.waiting[0]):
                self.waiting.popleft()
                self._pause = _FIRST_PAUSE
            else:
                self.waiting.rotate(-1)
                self._pause = min(2 * self._pause, _LONGEST_PAUSE)
                self._due = time.monotonic() + self._pause

    def retry_all(self) -> None:
        """Try each waiting alert once, in order, for about as long as one command may take."""
        deadline = time.monotonic() + COMMAND_TIMEOUT
        for alert in [*self.waiting]:
            if self._command and time.monotonic() < deadline and self._run(self._command, alert):
                self.waiting.remove(alert)

    def check(self, kept: bool) -> None:
        """Raise if alerts are undelivered. `kept` says whether `--state` has saved them."""
        if self._command and self.waiting:
            fate = "the next run sends them again" if kept else "--state would have kept them"
            raise ForewordError(f"--exec: alerts not delivered: {len(self.waiting):,}; {fate}")

    def _run(self, command: str, alert: Event) -> bool:
        """Run the user's command. The log's text reaches it only on its standard input."""
        with subprocess.Popen(
            command, shell=True, stdin=subprocess.PIPE, stdout=self._output, start_new_session=True
        ) as child:
            try:
                child.communicate(json.dumps(alert).encode() + b"\n", COMMAND_TIMEOUT)
            except subprocess.TimeoutExpired:
                log.warning(f"--exec: stopped after {COMMAND_TIMEOUT} s, at line {alert['line']}")
                return False
            finally:
                if child.returncode is None:
                    with suppress(ProcessLookupError):
                        os.killpg(child.pid, signal.SIGKILL)
        if child.returncode:
            log.warning(f"--exec: exited with {child.returncode}, at line {alert['line']}")
        return not child.returncode
