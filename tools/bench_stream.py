"""The time of a `Stream`'s calls, for each alphabet, after the model has learnt TRAIN.

It reads TEXT a token at a time. Before each it times a prediction and a fork, first with the
processor's caches as reading left them, and then as the last of several in a row.
"""

import argparse
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from foreword import Model
from foreword.engine.evaluation.inputs import HubTokenizer
from foreword.engine.text.reader import Source

COUNTS = ["kn", "counts", "cache"]


def timed(model: Model, train: Any, tokens: Sequence[Any]) -> str:
    """Return a table's cells: the median time of each call, in µs."""
    times = defaultdict[str, list[float]](list)

    def call(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        start, result = time.perf_counter(), function(*arguments)
        times[name].append(time.perf_counter() - start)
        return result

    with model.stream() as stream:
        stream.read(train)
        for token in tokens:
            for name in "predict", "", "", "", "predict again":
                call(name, stream.predict, 5)
            for name in "fork", "", "", "", "fork again":
                call(name, stream.fork).close()
            call("read", stream.read, [token])
    return " | ".join(
        f"{1e6 * statistics.median(each):,.0f}" for name, each in times.items() if name
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", metavar="TRAIN")
    parser.add_argument("text", metavar="TEXT")
    parser.add_argument("--tokenizer", default="openai-community/gpt2", help="default: %(default)s")
    parser.add_argument("--tokens", type=int, default=2000, help="default: %(default)s")
    parser.add_argument("--counts-only", action="store_true", help="leave out the default models")
    args = parser.parse_args()
    texts, tokenizer = (
        ["".join(Source(e)) for e in (args.train, args.text)],
        HubTokenizer(args.tokenizer),
    )
    ids = [[n for part in tokenizer.read([each]) for n in part.words.tolist()] for each in texts]
    size = tokenizer.settings["vocab_size"]
    cases: list[tuple[str, int | None, Sequence[Any]]] = [
        ("words", None, [texts[0], texts[1].split()]),
        (f"{size:,} ids", size, ids),
        ("1,000,000 ids", 10**6, ids),
        ("bytes", 256, [texts[0].encode()[: 10**6], texts[1].encode()]),
    ]
    print("| Median µs | `predict(5)` | repeated | `fork()` | repeated | `read` of one token |")
    print("|---" * 6 + "|")
    for experts in [COUNTS] if args.counts_only else [COUNTS, None]:
        for name, vocab_size, (train, text) in cases if experts else cases[:2]:
            cells = timed(Model(vocab_size=vocab_size, experts=experts), train, text[: args.tokens])
            print(
                f"| {'Counts and caches' if experts else 'The default'}, {name} | {cells} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
