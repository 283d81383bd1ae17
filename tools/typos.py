"""How often one typo lowers a sentence's score, for a default `Model` that has learnt TRAIN.

The sentences are drawn from TEST. A typo swaps, drops, adds or replaces one letter of one word.
"""

import argparse
import random
import re
import string

from foreword import Model
from foreword.engine.text.reader import Source

KINDS = "swap", "drop", "add", "replace"


def with_typo(sentence: str, kind: str, rng: random.Random) -> str:
    """Words of under four letters are left alone, since a slip so often makes another of them."""
    word = rng.choice(list(re.finditer("[A-Za-z]{4,}", sentence)))
    at, letter = rng.randrange(word.start(), word.end() - 1), rng.choice(string.ascii_lowercase)
    a, b = sentence[at], sentence[at + 1]
    slips = {"swap": b + a, "drop": b, "add": a + letter + b, "replace": letter + b}
    changed = sentence[:at] + slips[kind] + sentence[at + 2 :]
    return changed if changed != sentence else with_typo(sentence, kind, rng)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", metavar="TRAIN")
    parser.add_argument("test", metavar="TEST")
    parser.add_argument("--tries", type=int, default=200, metavar="N", help="of each kind")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    args = parser.parse_args()
    model, rng = Model(), random.Random(args.seed)
    model.learn("".join(Source(args.train)))
    prose = " ".join("".join(Source(args.test)).split())
    sentences = [each for each in re.split(r"(?<=[.!?]) ", prose) if re.search("[a-z]{4}", each)]
    for kind in KINDS:
        drawn = rng.choices(sentences, k=args.tries)
        pairs = [(each, with_typo(each, kind, rng)) for each in drawn]
        counts = []
        for model.spelling in True, False:
            counts.append(sum(model.score(wrong) < model.score(right) for right, wrong in pairs))
        print(f"{kind:<8} lower in {counts[0]} of {args.tries} ({counts[1]} without spelling)")


if __name__ == "__main__":
    main()
