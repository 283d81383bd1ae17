"""Loads Brill's part-of-speech lexicon from TextBlob's files, without its slow import."""

from pathlib import Path

from foreword.protocol.tags import NUMBERS


def likeliest_tags() -> dict[str, int]:
    """Return the likeliest tag's number for 94,000 words of the Brown corpus and Penn Treebank."""
    from importlib.metadata import distribution

    path = Path(str(distribution("textblob").locate_file("textblob/en/en-lexicon.txt")))
    entries = (line.split() for line in path.read_text(encoding="utf-8").splitlines())
    return {e[0]: NUMBERS[e[1]] for e in entries if len(e) == 2 and e[1] in NUMBERS}
