"""`foreword watch` beside Drain3: lines a second on one core, start-up, and memory over a long log.

Each LOG is repeated to the wanted length. The made-up log has ever new ids. Both programs run as
processes that read a file. Drain3 runs with two sets of masks, and the faster counts.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import psutil

from foreword.engine.text.reader import Source
from tools.support import shop_log
from tools.support.server import ENVIRONMENT, FOREWORD
from tools.support.timing import ratios, show, spread

DRAIN = """
import sys
from drain3 import TemplateMiner
from drain3.masking import MaskingInstruction
from drain3.template_miner_config import TemplateMinerConfig
config = TemplateMinerConfig()
config.drain_sim_th = float(sys.argv[1])
config.masking_instructions = [MaskingInstruction(each, "X") for each in sys.argv[2:-1]]
miner = TemplateMiner(config=config)
for line in open(sys.argv[-1], encoding="utf-8"):
    if miner.add_log_message(line)["change_type"] != "none":
        print(line, end="")
"""
_APART = r"(?<![A-Za-z0-9])(?:{})(?![A-Za-z0-9])".format
_DATES = _APART("Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec")
DRAINS = [
    ["0.9", _DATES, _APART(r"[\w.:/@-]*\d[\w.:/@-]*")],
    ["0.4", _DATES, _APART(r"\d{1,3}(?:\.\d{1,3}){3}|0x[0-9a-fA-F]+|[0-9a-f]{6,}|[-+]?\d+")],
]
WATCH = [*FOREWORD, "watch"]


def seconds(command: list[str]) -> float:
    began, silence = time.perf_counter(), subprocess.DEVNULL
    subprocess.run(command, env=ENVIRONMENT, stdout=silence, stderr=silence, check=True)
    return time.perf_counter() - began


def race(name: str, lines: list[str], folder: Path, turns: int) -> list[str]:
    """Time whole commands, and each less its time on one line."""
    (long := folder / "long").write_text("".join(each + "\n" for each in lines), encoding="utf-8")
    (short := folder / "short").write_text(lines[0] + "\n", encoding="utf-8")
    commands = [WATCH, *([sys.executable, "-c", DRAIN, *each] for each in DRAINS)]
    times = np.array(
        [
            [[seconds([*each, str(file)]) for file in (long, short)] for each in commands]
            for _ in range(turns)
        ]
    )
    row = [name]
    for taken in times[..., 0] - times[..., 1], times[..., 0]:
        ours, theirs = (
            (len(lines) / taken[:, 0]).tolist(),
            (len(lines) / taken[:, 1:].min(1)).tolist(),
        )
        row += [f"{statistics.median(each):,.0f}" for each in (ours, theirs)] + [
            ratios(ours, theirs)
        ]
    return [*row, spread(times[:, 0, 1].tolist(), ".2f")]


def memory(lines: int) -> None:
    """Show the memory in use as a log grows, in which each order is a session."""
    log = shop_log.written(shop_log.as_sessions(shop_log.events(lines)))
    with subprocess.Popen(
        [*WATCH, "-"], stdin=subprocess.PIPE, text=True, env=ENVIRONMENT
    ) as watch:
        assert watch.stdin
        for tenth in range(1, 11):
            watch.stdin.writelines(each + "\n" for each in islice(log, lines // 10))
            size = psutil.Process(watch.pid).memory_info().rss
            print(f"after {tenth * (lines // 10):,} lines: {size / 1e6:.1f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", metavar="LOG")
    parser.add_argument("--lines", type=int, default=200_000)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--memory", type=int, metavar="LINES", help="measure this alone")
    args = parser.parse_args()
    if args.memory:
        return memory(args.memory)
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    logs = {"Made up": [*islice(shop_log.written(shop_log.events(args.lines)), args.lines)]}
    for path in args.logs:
        logs[Path(path).stem] = [*islice(cycle("".join(Source(path)).split("\n")[:-1]), args.lines)]
    with tempfile.TemporaryDirectory() as folder:
        rows = [race(name, lines, Path(folder), args.turns) for name, lines in logs.items()]
    heads = [
        "Lines/s",
        "Reading",
        "Drain3",
        "Ratio",
        "Whole command",
        "Drain3",
        "Ratio",
        "Start-up, s",
    ]
    show("Reading is the whole command less its start-up.", heads, rows)


if __name__ == "__main__":
    main()
