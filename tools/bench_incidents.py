"""`foreword watch --follow` on a real nginx and a real PostgreSQL, which are broken in turn.

It needs nginx, initdb, pg_ctl, psql and pgbench on the PATH, and takes about 13 minutes. WORK keeps
the logs and the alerts. An alert counts for a fault if it comes between that and the next.
"""

import argparse
import json
import subprocess
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tools.benchmarks.services import Nginx, Postgres
from tools.support.server import ENVIRONMENT, FOREWORD
from tools.support.timing import show

FAULTS = "dead", "slow", "stopped"
BROKEN, MENDED = 45, 105  # Seconds.
Heard = list[tuple[float, dict[str, Any]]]


def follow(logs: list[Path], stack: ExitStack) -> Heard:
    """Start a watcher, and return a list that gets its events as they come, with their times."""
    heard: Heard = []
    command = [*FOREWORD, "watch", "--follow", "--json", *map(str, logs)]
    watch = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, env=ENVIRONMENT))
    stack.callback(watch.terminate)

    def listen() -> None:
        for line in watch.stdout or ():
            heard.append((time.time(), json.loads(line)))

    threading.Thread(target=listen, daemon=True).start()
    return heard


def outcome(heard: Heard, start: float) -> str:
    events = [(at - start, event) for at, event in heard if 0 <= at - start < BROKEN + MENDED]
    alerts = [f"{event['report']} after {at:.0f} s" for at, event in events if event["shown"]]
    ends = [at - BROKEN for at, event in events if event.get("state") == "recovered"]
    return "; ".join([*alerts, *(f"recovered {each:.0f} s after its end" for each in ends)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, metavar="WORK", help="a new folder")
    parser.add_argument("--healthy", type=float, default=300, metavar="SECONDS")
    args = parser.parse_args()
    with ExitStack() as stack:
        services: dict[str, Nginx | Postgres] = {}
        for name, make in ("nginx", Nginx), ("PostgreSQL", Postgres):
            (folder := args.work.resolve() / name).mkdir(parents=True)
            services[name] = make(folder, stack)
        time.sleep(1)
        heard = {name: follow(each.logs, stack) for name, each in services.items()}
        time.sleep(args.healthy)
        rows = {}
        for name, service in services.items():
            lines = sum(each.read_bytes().count(b"\n") for each in service.logs)
            rows[name] = [name, f"{sum(e['shown'] for _, e in heard[name])} in {lines:,} lines"]
        for fault in FAULTS:
            start = time.time()
            with ExitStack() as broken:
                for service in services.values():
                    broken.enter_context(getattr(service, fault)())
                time.sleep(BROKEN)
            time.sleep(MENDED)
            for name, row in rows.items():
                row.append(outcome(heard[name], start) or "nothing")
    (args.work / "alerts.json").write_text(json.dumps(heard, indent=1))
    show("Alerts, and when each came.", ["Log", "Healthy", *FAULTS], [*rows.values()])


if __name__ == "__main__":
    main()
