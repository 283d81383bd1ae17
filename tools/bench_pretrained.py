"""Bits per byte, speed and memory with `--pretrained`, beside the transformer and the preset alone.

Each run is a process of its own on the CPU, and its time includes loading the model.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from foreword.engine.text.reader import Source
from foreword.workers.pretrained.settings import PretrainedSettings
from foreword.workers.pretrained.weights import locate
from tools.support.timing import Run, measure, replay, show

PEER = Path(__file__).with_name("benchmarks") / "sliding_window.py"
HEADS = ["Text", "Default", "Transformer", "Its expert", "`--pretrained`", "Gain"]
HEADS += ["Bytes/s, theirs / ours", "Peak MB, theirs / ours"]


def last_line(run: Run) -> str:
    return run.output.splitlines()[-1]


def compare(model: Path, file: Path, stride: int) -> list[str]:
    size, default = file.stat().st_size, json.loads(last_line(replay("", file)))
    peer = measure([sys.executable, PEER, model, file, PretrainedSettings.window, stride])
    ours = replay("--pretrained", model, file)
    figures, alone = json.loads(last_line(ours)), float(last_line(peer)) / size
    column, mixed = figures["experts"]["pretrained"]["bits_per_byte"], figures["bits_per_byte"]
    return [
        *(f"{each:.3f}" for each in (default["bits_per_byte"], alone, column, mixed)),
        f"{1 - mixed / min(alone, default['bits_per_byte']):.1%}",
        f"{size / peer.seconds:,.0f} / {size / ours.seconds:,.0f}",
        f"{peer.memory / 1e6:,.0f} / {ours.memory / 1e6:,.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("texts", nargs="+", metavar="TEXT")
    parser.add_argument("--bytes", type=int, default=150_000, metavar="N", help="of each text")
    parser.add_argument(
        "--stride", type=int, default=1024, metavar="N", help="of the peer's window"
    )
    args = parser.parse_args()
    model, rows = locate(args.model, download=True), []
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "text")
        for text in args.texts:
            lines = "".join(Source(text)).encode()[: args.bytes]
            file.write_bytes(lines[: lines.rfind(b"\n") + 1])
            rows.append([Path(text).name, *compare(model, file, args.stride)])
            print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    show("Bits per byte", HEADS, rows)


if __name__ == "__main__":
    main()
