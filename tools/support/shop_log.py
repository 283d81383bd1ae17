"""Made-up logs of a small shop, in several formats, for the tests and benchmarks of `watch`."""

import json
import random
import uuid
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import Any

Event = list[Any]
"""A level, a message and a map of fields."""

USERS = "alice bob carol dave erin frank grace heidi ivan judy mallory niaj olivia peggy".split()  # noqa: SIM905
FORMATS = "plain", "journal", "json", "logfmt"

PYTHON_TRACE = """\
Traceback (most recent call last):
  File "/srv/shop/orders.py", line 41, in place
    charge(order)
  File "/srv/shop/cards.py", line 7, in {function}
    return total / count
ZeroDivisionError: division by zero"""
JAVA_TRACE = """\
java.lang.IllegalStateException: pool is closed
\tat com.shop.Pool.{function}(Pool.java:88)
\tat com.shop.Orders.place(Orders.java:41)
Caused by: java.io.IOException: Broken pipe
\tat java.base/sun.nio.ch.Net.write(Net.java:12)
\t... 7 more"""
NODE_TRACE = """\
TypeError: Cannot read properties of undefined (reading 'total')
    at {function} (/srv/shop/cards.js:7:11)
    at async place (/srv/shop/orders.js:41:3)"""


def order(rng: random.Random) -> list[Event]:
    """Return the events of one order, which always come in the same sequence."""
    request = str(uuid.UUID(int=rng.getrandbits(128)))
    address = ".".join(str(rng.randrange(1, 255)) for _ in range(4))
    path = f"/api/{rng.choice(['cart', 'items', 'users'])}/{rng.randrange(10**6)}"
    return [
        ["INFO", f"accepted connection from {address}:{rng.randrange(1024, 65535)}", {}],
        ["INFO", f"user {rng.choice(USERS)} signed in", {"request": request}],
        ["DEBUG", f"reserved {rng.randint(1, 9)} items", {"cart": f"{rng.getrandbits(48):012x}"}],
        ["INFO", "charged the card", {"amount": round(rng.uniform(5, 400), 2), "result": "ok"}],
        ["INFO", "sent the reply", {"path": path, "status": 200, "ms": rng.randint(8, 90)}],
    ]


def events(orders: int, seed: int = 0) -> Iterator[Event]:
    """Yield orders one after another, with a warning between some."""
    rng = random.Random(seed)
    for number in range(orders):
        yield from order(rng)
        if number % 30 == 7:
            yield ["WARN", f"cache is {rng.randint(80, 99)}% full", {}]


def as_sessions(events: Iterable[Event]) -> Iterator[Event]:
    """Give each order's events its number."""
    number = 0
    for level, message, fields in events:
        number += message.startswith("accepted")
        yield [level, message, fields | ({"order": number} if level != "WARN" else {})]


def written(events: Iterable[Event], format: str = "plain") -> Iterator[str]:
    """Yield each event as text. Its clock passes a midnight that ends a month and a year."""
    now = datetime(2031, 12, 31, 23, 50)
    for level, message, fields in events:
        now += timedelta(milliseconds=730)
        message, *trace = message.split("\n")
        pairs = "".join(f" {key}={value}" for key, value in fields.items())
        stamp = now.isoformat(timespec="milliseconds")
        if format == "plain":
            yield "\n".join([f"{stamp.replace('T', ' ')} {level} {message}{pairs}", *trace])
        elif format == "journal":
            prefix = f"{now:%b %d %H:%M:%S} till shop[812]: "
            yield "\n".join(prefix + each for each in [f"{level} {message}{pairs}", *trace])
        elif format == "json":
            fields = fields | ({"stack": "\n".join(trace)} if trace else {})
            yield json.dumps({"time": stamp, "level": level.lower(), "msg": message} | fields)
        else:
            yield "\n".join([f'ts={stamp} level={level.lower()} msg="{message}"{pairs}', *trace])


def text_of(events: Iterable[Event], format: str = "plain") -> str:
    return "".join(each + "\n" for each in written(events, format))
