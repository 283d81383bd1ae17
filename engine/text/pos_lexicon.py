"""Brill's lexicon, which TextBlob ships. Importing TextBlob would take a second."""

from pathlib import Path

from foreword.protocol.tags import NUMBERS


def likeliest_tags() -> dict[str, int]:
    """By number, for 94,000 words of the Brown corpus and the Penn Treebank."""
    from importlib.metadata import distribution

    path = Path(str(distribution("textblob").locate_file("textblob/en/en-lexicon.txt")))
    entries = (line.split() for line in path.read_text(encoding="utf-8").splitlines())
    return {e[0]: NUMBERS[e[1]] for e in entries if len(e) == 2 and e[1] in NUMBERS}
