"""Reads a column of text from a Parquet file, and writes the rows back with their figures."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from foreword.engine.corpora.record_scores import (
    Job,
    Judge,
    Result,
    as_sentences,
    figures_of,
    free_keys,
    is_utf8,
)
from foreword.engine.text.byte_lines import LONGEST
from foreword.protocol.errors import InputError

_ROWS = 1024
_TEXT = "string", "large_string", "string_view"


@contextmanager
def _opened(path: str, field: str) -> Iterator[Any]:
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError:
        raise InputError("Parquet needs pyarrow, which Foreword's 'ray' extra has") from None
    try:
        with pq.ParquetFile(path) as file:
            schema = file.schema_arrow
            kinds = (e.value_type if pa.types.is_dictionary(e) else e for e in schema.types)
            pairs = zip(schema.names, map(str, kinds), strict=True)
            texts = [name for name, kind in pairs if kind in _TEXT]
            if schema.names.count(field) > 1:
                raise InputError(f"{path}: has several columns named '{field}'")
            if field not in texts:
                others = f", but has {', '.join(texts[:10])}" * bool(texts)
                raise InputError(f"{path}: has no column of text '{field}'{others}")
            yield file
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):  # Arrow's errors about a file's content have no number.
            raise
        raise InputError(f"{path}: cannot be read as Parquet: {error}") from None


def _texts(batch: Any, field: str, first: int) -> tuple[dict[int, bytes], list[tuple[int, str]]]:
    """Return the good texts by their place in a batch, and the number and fault of other rows."""
    texts, problems = {}, []
    for place, text in enumerate(batch[field].cast("large_binary").to_pylist()):
        if text is None:
            problems.append((first + place, f"has no string in a field '{field}'"))
        elif len(text) > LONGEST:
            problems.append((first + place, f"is over {LONGEST:,} bytes long"))
        elif not is_utf8(text):
            problems.append((first + place, "is not UTF-8"))
        else:
            texts[place] = text
    return texts, problems


def column_texts(path: str, field: str) -> Iterator[str]:
    """Yield each row's text, ending in a newline. A bad row is an error."""
    with _opened(path, field) as file:
        for number, batch in enumerate(file.iter_batches(_ROWS, columns=[field])):
            texts, problems = _texts(batch, field, 1 + number * _ROWS)
            for line, problem in problems:
                raise InputError(f"{path}: line {line}: {problem}")
            yield from (each.decode().removesuffix("\n") + "\n" for each in texts.values())


def _slices(batch: Any, places: NDArray[np.intp]) -> list[Any]:
    """Return some rows of a batch, in runs. Arrow can slice any type of column, but not `take`."""
    runs = np.split(places, np.flatnonzero(np.diff(places) > 1) + 1)
    return [batch.slice(run[0], len(run)) for run in runs]


def score_rows(judge: Judge, job: Job, path: str, out: BinaryIO | None) -> Iterator[Result]:
    """Score a file, a batch at a time, and write the rows that are kept to `out`, if given."""
    assert job.field is not None
    with _opened(path, job.field) as file, ExitStack() as stack:
        import pyarrow as pa
        import pyarrow.parquet as pq

        schema, first = file.schema_arrow.remove_metadata(), 1  # That describes the old columns.
        keys = free_keys(job, schema.names)
        renamed = [(a, b) for a, b in zip(free_keys(job, ()), keys, strict=True) if a != b]
        for key, kind in zip(keys, ("float64", "int64", "float64"), strict=True):
            schema = schema.append(pa.field(key, kind))
        writer = out and stack.enter_context(pq.ParquetWriter(out, schema))
        for batch in file.iter_batches(_ROWS):
            texts, problems = _texts(batch, job.field, first)
            first += len(batch)
            if texts:
                *figures, kept = figures_of(judge, job, *as_sentences([*texts.values()]))
                if writer and kept.any():
                    rows = pa.Table.from_batches(_slices(batch, np.array([*texts])[kept]))
                    columns = [*rows.columns, *(each[kept] for each in figures)]
                    writer.write_table(pa.table(columns, schema=schema))
            yield Result(b"", problems, len(texts), renamed)
