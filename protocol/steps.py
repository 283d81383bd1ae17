"""Carries out a client's operation, which is written once, as a generator of what it awaits."""

import asyncio
from collections.abc import Generator
from concurrent.futures import Future
from typing import TypeVar, cast

from foreword.protocol.api import Reply
from foreword.protocol.errors import ForewordError

T = TypeVar("T")
Steps = Generator[Future[Reply], Reply, T]


def wait_for(steps: Steps[T]) -> T:
    try:
        future = next(steps)
        while True:
            error = future.exception()
            future = steps.throw(error) if error else steps.send(future.result())
    except StopIteration as stop:
        return cast(T, stop.value)


async def awaited(steps: Steps[T]) -> T:
    try:
        future = next(steps)
        while True:
            try:
                reply = await asyncio.wrap_future(future)
            except ForewordError as error:
                future = steps.throw(error)
            else:
                future = steps.send(reply)
    except StopIteration as stop:
        return cast(T, stop.value)
