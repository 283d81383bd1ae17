"""Speed, memory and perplexity, beside the peers and the machine's own limits in the same run.

Prints Markdown tables of medians and ranges. docs/performance.md explains each. A peer that is not
installed is left out, with a notice.
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from foreword.engine.text.reader import Source
from foreword.protocol.errors import InputError
from tools.support.timing import Inputs, replay

PARTS = ["machine", "table", "arpa", "workers", "engine", "squeezed", "endless"]


def unpack(path: str, copy: Path) -> Path:
    """A plain copy that KenLM accepts: its markers become ordinary words."""
    with copy.open("w", encoding="utf-8", newline="") as file:
        file.writelines(Source(path))
    text = copy.read_bytes()
    for marker in b"unk", b"UNK", b"s", b"/s":
        text = text.replace(b"<%s>" % marker, b"_%s_" % marker.strip(b"/"))
    copy.write_bytes(text)
    return copy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("train", metavar="TRAIN", help="words between spaces, a sentence a line")
    add("test", metavar="TEST")
    add("--raw", metavar="FILE", help="prose, for the race with lmplz")
    add("--long", metavar="FILE", help="10 million words, for the endless stream")
    add("--kenlm", metavar="DIR", help="holds lmplz, query and build_binary (default: PATH)")
    add("--only", choices=PARTS, nargs="+", default=PARTS, help="default: all")
    add("--repeats", type=int, choices=range(1, 10), default=3, metavar="N")
    add("--plot", metavar="FILE.png", help="draw speed against perplexity")
    args = parser.parse_args()

    from threadpoolctl import threadpool_limits

    from tools.benchmarks import engine, machine, table

    parts = vars(machine) | vars(table) | vars(engine)
    lmplz = shutil.which("lmplz", path=args.kenlm)
    with tempfile.TemporaryDirectory() as name, threadpool_limits(1, "blas"):
        folder = Path(name)
        try:
            train, test = unpack(args.train, folder / "train"), unpack(args.test, folder / "test")
            raw, long = (
                vars(args)[k] and unpack(vars(args)[k], folder / k) for k in ("raw", "long")
            )
        except InputError as error:
            sys.exit(f"bench: {error}")
        (warm := folder / "warm").write_text("".join(f"compile {n} first\n" for n in range(2000)))
        replay("--memory 1MB", warm)
        kenlm = Path(lmplz).parent if lmplz else None
        inputs = Inputs(folder, train, test, raw, long, kenlm, args.repeats, args.plot)
        print(f"{os.cpu_count()} cores. Medians and ranges of {args.repeats} turns or more.")
        for part in args.only:
            parts[part](inputs)


if __name__ == "__main__":
    main()
