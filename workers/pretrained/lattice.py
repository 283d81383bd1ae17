"""The ways in which a stream's latest text may have been cut into pieces.

A token need not end where a piece does: the space of ", " starts the next piece, and a line end may
be a piece of its own or the start of a longer one. So a stream keeps a few branches, and the
probability of its text is their sum. Every branch after a token goes on from one before it, and no
two overlap, so the ratio of the two sums is a true conditional probability.
"""

from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple

from foreword.protocol.trees import Tree
from foreword.workers.pretrained.pieces import Path, Pieces
from foreword.workers.pretrained.word_ends import Ending, Kind

_CONTINUATION = range(0x80, 0xC0)
"""UTF-8's continuation bytes, which cannot start a character."""


class Branch(NamedTuple):
    """One way to cut text: the whole pieces of `path`, then `tail`, the start of the next piece."""

    path: Path = ()
    tail: bytes = b""


@dataclass(frozen=True)
class Lattice:
    """The ways to cut a stream's text into pieces. It is immutable, so streams may share one."""

    context: Path
    """The pieces that all the branches start with. There is at least one."""
    text: bytes = b""
    """The bytes after `context`, which the branches cut in different ways."""
    branches: tuple[Branch, ...] = (Branch(),)
    """The ways to cut `text`. The first ends in a whole piece, with no tail."""
    ending: Ending = Ending()  # noqa: RUF009

    @property
    def length(self) -> int:
        """The number of pieces in the longest branch, context included."""
        return len(self.context) + max(len(branch.path) for branch in self.branches)

    def save(self) -> Tree:
        return vars(self).copy()

    @classmethod
    def load(cls, tree: Tree) -> "Lattice":
        branches = tuple(Branch(tuple(path), tail) for path, tail in tree["branches"])
        kind, *rest = tree["ending"]
        return cls(tuple(tree["context"]), tree["text"], branches, Ending(Kind(kind), *rest))


def _cut(pieces: Pieces, path: Path, text: bytes) -> Branch:
    """Return the branch that a path is on when only `text` has been read."""
    end = 0
    for count, piece in enumerate(path):
        if end + len(pieces.bytes[piece]) > len(text):
            return Branch(path[:count], text[end:])
        end += len(pieces.bytes[piece])
    return Branch(path, text[end:])


def _alternatives(pieces: Pieces, text: bytes, whole: Path) -> list[Branch]:
    """List other cuts of `text`, in case its last piece goes on or a letter follows a space."""
    paths = [whole]
    if text[-1:].isspace():
        paths.append(pieces.encode(text + b"a") or whole)
    cuts = [_cut(pieces, path, text) for path in paths]
    cuts += [_cut(pieces, each.path[:-1], text) for each in cuts if not each.tail]
    sound = (each for each in cuts if not (each.tail and each.tail[0] in _CONTINUATION))
    return [each for each in sound if len(pieces.extending(each.tail)[0])]


def advanced(pieces: Pieces, old: Lattice, more: bytes, ending: Ending, most: int) -> Lattice:
    """Return the lattice after `more`, which the pieces must be able to spell.

    It keeps a single branch after a word, or once over `most` bytes are unsettled.
    """
    text = old.text + more

    def goes_on(branch: Branch) -> bool:
        return _cut(pieces, branch.path, old.text) in old.branches

    whole = pieces.encode(text)
    if whole is None or not goes_on(Branch(whole)):
        whole = old.branches[0].path + (pieces.encode(more) or ())
    branches = [Branch(whole)]
    if ending.kind not in (Kind.WORD, Kind.FIELD) and len(text) <= most:
        branches += filter(goes_on, _alternatives(pieces, text, whole))
    places = zip(*(branch.path for branch in branches), strict=False)
    shared = tuple(each[0] for each in takewhile(lambda each: len(set(each)) == 1, places))
    settled = sum(len(pieces.bytes[piece]) for piece in shared)
    rest = (branch._replace(path=branch.path[len(shared) :]) for branch in branches)
    return Lattice(old.context + shared, text[settled:], tuple(dict.fromkeys(rest)), ending)


def shortened(lattice: Lattice, keep: int) -> Lattice:
    return replace(lattice, context=lattice.context[-keep:])
