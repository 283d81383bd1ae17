"""The part-of-speech tags: the Penn Treebank's, with those that its web-text successors added."""

NAMES = (
    *("</s>", "CC", "CD", "DT", "EX", "FW", "IN", "JJ", "JJR", "JJS", "LS", "MD", "NN", "NNS"),
    *("NNP", "NNPS", "PDT", "POS", "PRP", "PRP$", "RB", "RBR", "RBS", "RP", "SYM", "TO", "UH"),
    *("VB", "VBD", "VBG", "VBN", "VBP", "VBZ", "WDT", "WP", "WP$", "WRB"),
    *("#", "$", "''", "``", ",", ".", ":", "-LRB-", "-RRB-"),
    *("ADD", "AFX", "GW", "HYPH", "NFP", "XX"),
)
"""The tags in order of their numbers, which stored models rely on. The first tags a line end."""
TAGS = len(NAMES)
UNTAGGED = -1
NUMBERS = {name: number for number, name in enumerate(NAMES)}
NUMBERS |= {"(": NUMBERS["-LRB-"], ")": NUMBERS["-RRB-"], '"': NUMBERS["''"], "": UNTAGGED}
