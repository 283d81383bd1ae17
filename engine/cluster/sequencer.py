"""Holds producers to their order, while several servers work on one producer's requests."""

import secrets
from bisect import bisect_left, insort
from collections import Counter
from dataclasses import dataclass, field

from msgspec.structs import replace

from foreword.engine.core.producers import Producers
from foreword.engine.server.handlers import out_of_order
from foreword.protocol.api import Call


@dataclass
class _UnderWay:
    """One producer's requests that have not been answered."""

    seqs: Counter[int] = field(default_factory=Counter)
    by_server: dict[int, list[int]] = field(default_factory=dict)
    due: int = 1
    """Every `seq` below this is accepted or under way."""


class Sequencer:
    """Admits a `seq` if all before it are accepted or under way.

    A server then accepts it only after the one before that went to the same server. So a refusal
    never lets a stream's later text overtake.
    """

    def __init__(self) -> None:
        self.accepted = Producers({}, {})
        self._under_way: dict[str, _UnderWay] = {}
        self._stand_ins: dict[int, tuple[str, int]] = {}

    def numbered(self, call: Call, server: int) -> Call:
        """Give a producer to a call that has none, so that it is safe to send again."""
        name, seq = self._stand_ins.get(server) or (secrets.token_urlsafe(9), 0)
        self._stand_ins[server] = name, seq + 1
        return replace(call, producer=name, seq=seq + 1, after=0)

    def renumber(self, server: int) -> None:
        """Start afresh after a `numbered` call was refused, since nothing will fill its gap."""
        self._stand_ins.pop(server, None)

    def admit(self, call: Call, server: int) -> Call:
        """Refuse a producer's call, or return it as its server must get it. Then `settle` it."""
        producer, seq = call.producer or "", call.seq
        own = self._under_way.get(producer) or _UnderWay()
        own.due = max(own.due, self.accepted.next(producer))
        while own.due in own.seqs or self.accepted.has(producer, own.due):
            own.due += 1
        if seq > own.due and not (seq in own.seqs or self.accepted.has(producer, seq)):
            raise out_of_order(own.due)
        self._under_way[producer] = own
        own.seqs[seq] += 1
        place = bisect_left(same := own.by_server.setdefault(server, []), seq)
        insort(same, seq)
        after = same[place - 1] if place else 0
        return replace(call, after=after, repeated=self.accepted.has(producer, seq))

    def settle(self, call: Call, server: int, accepted: bool) -> None:
        own, seq = self._under_way[producer := call.producer or ""], call.seq
        own.by_server[server].remove(seq)
        own.seqs[seq] -= 1
        if not own.seqs[seq]:
            del own.seqs[seq]
        if accepted:
            self.accepted.add(producer, seq)
        else:
            own.due = min(own.due, seq)
        if not own.seqs:
            del self._under_way[producer]
