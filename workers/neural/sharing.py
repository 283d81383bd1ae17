"""A net's weights by word, as servers average them. Each server has its own order of slots."""

import numpy as np

from foreword.protocol.messages import UNKNOWN, Ids
from foreword.protocol.trees import Tree
from foreword.protocol.weights import restored
from foreword.workers.neural.net import Net
from foreword.workers.neural.shortlist import ESCAPE


def _wordless(net: Net, rows: int) -> Ids:
    """Return the rows of a table that are no word's own: the shared slot, and those of tags."""
    return np.array([ESCAPE, *range(net.model.settings.slots, rows)], np.int32)


def share(net: Net) -> Tree:
    """Return the weights, as `protocol.weights` describes them."""
    ids, download = net.shortlist.ids, net.device.download
    slots = np.flatnonzero(ids != UNKNOWN)
    rows, layers = (
        {},
        {name: download(each.values).copy() for name, each in net.model.layers.items()},
    )
    for name, table in net.model.tables.items():
        values = download(table.values)
        rows[name], layers[f"rest of {name}"] = values[slots], values[_wordless(net, len(values))]
    return {"ids": ids[slots], "rows": rows, "layers": layers}


def shift(net: Net, change: Tree) -> None:
    """Add a shift to the weights. A word that has no slot now is passed over."""
    slots, upload = net.shortlist.slots(change["ids"]), net.device.upload
    held = slots != ESCAPE
    for name, layer in net.model.layers.items():
        layer.add(upload(restored(change["layers"][name])))
    for name, table in net.model.tables.items():
        rest = restored(change["layers"][f"rest of {name}"])
        table.add(upload(rest), upload(_wordless(net, len(table.values))))
        table.add(upload(restored(change["rows"][name])[held]), upload(slots[held]))
