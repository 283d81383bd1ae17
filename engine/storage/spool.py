"""The spool: text from the text socket that a stopping server had no time for."""

from collections.abc import Sequence
from pathlib import Path

from foreword.engine.storage import files
from foreword.engine.storage.files import Damaged, naming
from foreword.protocol.trees import Tree

SPOOL, _KIND = "spool", b"SPOO"


def write_spool(
    state: Path,
    first: int,
    texts: list[tuple[str, str]],
    masked: bool,
    receipts: Sequence[tuple[str, int]] = (),
) -> None:
    """Keep streams' text that is not in the log. It would follow `first` piped records.

    A cluster learns pieces in any order, and so gives each one's producer and `seq` in `receipts`.
    """
    if texts:
        streams, pieces = zip(*texts, strict=True)
        spool = {"first": first, "streams": streams, "texts": pieces, "masked": masked}
        files.write_tree(state / SPOOL, _KIND, 0, spool | {"receipts": receipts})
    else:
        with naming(state / SPOOL, "removed"):
            (state / SPOOL).unlink(missing_ok=True)


def read_spool(state: Path) -> Tree | None:
    """Return what `write_spool` kept, if anything."""
    try:
        return files.read_tree(state / SPOOL, _KIND, 0) if (state / SPOOL).exists() else None
    except Damaged as error:
        raise Damaged(f"{error}; move it away to give up the text that was waiting") from None
