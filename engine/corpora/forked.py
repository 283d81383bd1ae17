"""Runs a function over a stream of items in forked processes, which share what is loaded."""

import multiprocessing
import os
import queue
import signal
import threading
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from itertools import cycle
from multiprocessing.connection import Connection
from typing import Any

import msgpack

from foreword.protocol.errors import ForewordError, WorkerError


def in_order(
    work: Callable[[Any], Any], items: Iterable[Any], processes: int
) -> Generator[Any, None, None]:
    """Yield `work(item)` for each item, as soon as it is ready, with few items in hand at once.

    Items and results travel as msgpack, so a tuple arrives as a plain one.
    """
    if processes == 1:
        yield from map(work, items)
        return
    context, pipes, children = multiprocessing.get_context("fork"), list[Connection](), []
    sent = queue.Queue[Connection | Exception | None](2 * processes)

    def send() -> None:
        try:
            for pipe, item in zip(cycle(pipes), items):
                sent.put(pipe)
                pipe.send_bytes(msgpack.packb(item))
            sent.put(None)
        except Exception as error:
            sent.put(error)

    try:
        for _ in range(processes):
            ours, theirs = context.Pipe()
            pipes.append(ours)
            children.append(context.Process(target=_serve, args=(work, theirs, pipes), daemon=True))
            children[-1].start()
            theirs.close()
        threading.Thread(target=send, daemon=True).start()
        for pipe in iter(sent.get, None):
            if isinstance(pipe, Exception):
                raise pipe
            yield _result(pipe)
    finally:
        for child in children:
            child.kill()
            child.join()


def _result(pipe: Any) -> Any:
    try:
        error, result = msgpack.unpackb(pipe.recv_bytes(), use_list=False)
    except (EOFError, OSError):
        raise WorkerError("a process that was scoring has died: is memory short?") from None
    if error:
        raise WorkerError(error)
    return result


def _serve(work: Callable[[Any], Any], pipe: Connection, parents_ends: list[Connection]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for each in parents_ends:  # Or the parent's death would go unnoticed.
        each.close()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while True:
            item = msgpack.unpackb(pipe.recv_bytes(), use_list=False)
            try:
                reply = None, work(item)
            except ForewordError as error:
                pipe.send_bytes(msgpack.packb((str(error), None)))
                return
            pipe.send_bytes(msgpack.packb(reply))


def _end_with_parent() -> None:
    """End this process if its parent is killed, since one item may take hours."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
