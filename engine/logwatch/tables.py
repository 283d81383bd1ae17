"""Arrays of rows that the compiled monitors use: growing them, and storing them by column."""

import numpy as np

from foreword.engine.logwatch.evidence import Rows
from foreword.protocol.trees import Tree


def with_room(rows: Rows, wanted: int) -> Rows:
    """Return `rows`, or a longer copy that ends in zeros if it has fewer than `wanted`."""
    if wanted <= len(rows):
        return rows
    longer = np.zeros(max(wanted, 2 * len(rows), 16), rows.dtype)
    longer[: len(rows)] = rows
    return longer


def columns_of(rows: Rows) -> Tree:
    return {name: rows[name] for name in rows.dtype.names or ()}


def rows_from(columns: Tree, dtype: np.dtype[np.void]) -> Rows:
    rows = np.zeros(max(map(len, columns.values()), default=0), dtype)
    for name, column in columns.items():
        rows[name] = column
    return rows
