"""An engine's weights by word, which is how a cluster's servers can compare them.

Each server numbers words in the order that it met them, so ids mean nothing to another.
"""

from collections.abc import Callable, Mapping

from foreword.engine.core.engine import Engine
from foreword.protocol import trees
from foreword.protocol.messages import Ping, Request, Share, Shift
from foreword.protocol.trees import Tree

_MIXER = ""  # No expert has this name.


def share(engine: Engine, done: Callable[[Tree], None]) -> None:
    """Pass `done` the weights of each net and of the mixer, after all that has been read."""
    engine.flush()
    words = engine.alphabet.words  # An eviction would replace this list, and not change it.

    def name_words(result: tuple[Mapping[str, Tree], Tree]) -> None:
        weights = {name: each for name, each in result[0].items() if each} | {_MIXER: result[1]}
        for each in weights.values():
            each["words"] = [*map(words.__getitem__, each.pop("ids").tolist())]
        done(weights)

    engine.submit(Share(), name_words)


def shift(engine: Engine, packed: bytes) -> None:
    """Add a packed shift to the weights. Experts that it does not name stay as they are."""
    engine.flush()
    requests: dict[str, Request] = dict.fromkeys(engine.experts.hosts, Ping())
    for name, change in trees.unpack(packed, copy=False).items():
        change["ids"] = engine.alphabet.ids(change.pop("words"))
        requests[name] = Shift(b"".join(trees.pack(change)))
    engine.submit(requests.pop(_MIXER), None, requests)
