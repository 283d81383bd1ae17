"""A Predictor's start-up time and memory, and its keystrokes' latency, on one core.

Start-up is a fresh process's import, open and first suggestion, from launch to exit.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time

from tools.support.server import ENVIRONMENT, FOREWORD

START = "import sys, foreword; foreword.Predictor.open(sys.argv[1]).suggest('see you tomo')"


def start_up(state: str) -> tuple[float, float]:
    """Seconds, and the peak resident megabytes."""
    began, command = time.perf_counter(), [sys.executable, "-c", START, state]
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, ENVIRONMENT), 0)
    if status:
        sys.exit("bench-predictor: the state did not open")
    return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("state", metavar="STATE")
    parser.add_argument("text", metavar="TEXT", help="to type")
    args = parser.parse_args()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    command = [*FOREWORD, "replay", "--json", "--keystrokes", "5", "--load", args.state, args.text]
    typed = subprocess.run(command, env=ENVIRONMENT, stdout=subprocess.PIPE, check=False)
    if typed.returncode:
        sys.exit(typed.returncode)
    for name, times in json.loads(typed.stdout)["latency_ms"].items():
        print(name, *(f"{key} {value:.2f} ms" for key, value in times.items() if value))
    seconds, memory = zip(*(start_up(args.state) for _ in range(5)), strict=True)
    spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
    print(f"start-up {statistics.median(seconds):.2f} s ({spread}), peak {max(memory):.0f} MB")


if __name__ == "__main__":
    main()
