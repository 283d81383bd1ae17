"""Counts shards side by side, and merges them in order into the table that one pass would give."""

import os
import shutil
import tempfile
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

from foreword.engine.config.settings import Settings
from foreword.engine.core.batcher import Keep
from foreword.engine.core.checkpoint import learner_from, save_learner
from foreword.engine.core.learner import Learner
from foreword.engine.core.text_stream import Ends
from foreword.engine.corpora import parquet
from foreword.engine.corpora.shards import PARQUET, Place, Pool, find_shards, is_json
from foreword.engine.evaluation.inputs import field_texts
from foreword.engine.experts.kneser_ney import LIMIT
from foreword.engine.progress import Bar
from foreword.engine.storage import files
from foreword.engine.storage.directory import Directory, holds_state
from foreword.engine.text.reader import Source
from foreword.protocol.api import DEFAULT_STREAM
from foreword.protocol.errors import InputError
from foreword.protocol.trees import Tree

_KIND = b"PART"


class Worker:
    """Counts one shard into a file, with its words, its totals and the tokens at its ends."""

    def __init__(self, order: int, pretokenized: bool, field: str | None, encoding: str) -> None:
        self._settings = Settings(("kn",), order, pretokenized=pretokenized)
        self._field, self._encoding = field, encoding

    def _texts(self, path: str) -> Iterable[str]:
        source = Source(path, self._encoding, may_be_empty=True)
        if self._field is None:
            return source
        if path.endswith(PARQUET):
            return parquet.column_texts(path, self._field)
        return field_texts(source, self._field)

    def __call__(self, item: Sequence[bytes]) -> None:
        source, target = map(os.fsdecode, item)
        learner, reach = learner_from(self._settings, None), self._settings.order - 1
        stream, head, tail, size = learner.open(), list[str](), deque[str](maxlen=reach), 0
        learner.engine.batch = 1 << 16
        for text in self._texts(source):
            for tokens in stream.messages(text, (), (), Ends.NOTHING):
                head += tokens.words[: reach - len(head)]
                tail += tokens.words[max(len(tokens.words) - reach, 0) :]
                size += tokens.size
                stream.overhear(tokens)
                learner.engine.pump()
        learner.engine.drain()
        table = learner.engine.experts.table
        assert table is not None
        part = {"words": learner.engine.vocabulary.words, "head": head, "tail": [*tail]}
        part_of_all = part | table.as_part() | {"tokens": stream.position, "bytes": size}
        files.write_tree(Path(target), _KIND, 0, part_of_all)


def _merge(learner: Learner, part: Tree) -> None:
    engine, stream, totals = learner.engine, learner.stream(DEFAULT_STREAM), learner.totals
    totals.tokens, totals.bytes = totals.tokens + part["tokens"], totals.bytes + part["bytes"]
    if totals.tokens > LIMIT:
        raise InputError(f"count takes up to {LIMIT:,} tokens: for more, use replay")
    stream.position = totals.tokens
    if part["head"] and not engine.settings.pretokenized:
        stream.tokens.read(part["head"], Keep.ALL, spelt=False).result()
    engine.vocabulary.encode(part["words"][1:], learn=True, spelt=False, whole=True)
    engine.encoder.learnt, table = totals.tokens, engine.experts.table
    assert table is not None
    table.merge(part, engine.alphabet.ids(part["words"]))
    if part["tail"] and (engine.settings.pretokenized or part["tokens"] > len(part["head"])):
        stream.tokens.read(part["tail"], Keep.CONTEXT, spelt=False).result()


def count_shards(
    paths: Sequence[str], state: Path, setup: tuple[int, bool, str | None, str], place: Place
) -> Learner:
    """Save a new state with the counts of some shards. `setup` is what `Worker` takes."""
    shards = [path for path, _ in find_shards(paths, of_records=setup[2] is not None)]
    if setup[2] is None and (shard := next(filter(is_json, shards), None)):
        raise InputError(f"{shard}: is JSON: give the key of its text as --field")
    learner = learner_from(Settings(("kn",), setup[0], pretokenized=setup[1]), None)
    with ExitStack() as stack:
        directory = stack.enter_context(Directory(state))
        if holds_state(state):
            raise InputError(f"{state}: holds a state already")
        for left in state.glob(f"parts-*{files.UNFINISHED}"):  # By a run that was killed.
            shutil.rmtree(left)
        scratch = tempfile.TemporaryDirectory(files.UNFINISHED, "parts-", state.absolute())
        folder = Path(stack.enter_context(scratch))
        parts = [folder / str(number) for number in range(len(shards))]
        pairs = zip(map(os.path.abspath, shards), map(str, parts), strict=True)
        done = Pool(place, Worker, setup, stack).map([[*map(os.fsencode, e)] for e in pairs])
        for part, _ in zip(Bar(parts, leave=False, disable=None, unit="shard"), done, strict=True):
            _merge(learner, files.read_tree(part, _KIND, 0))
            part.unlink()
        if not learner.totals.tokens:
            raise InputError("there is no text: every shard is empty")
        directory.recover()
        learner.totals.records += 1
        save_learner(learner, directory)
    return learner
