"""pyctcdecode with a model that learns the user's words between utterances: dictation.py TEXT"""

import sys
from pathlib import Path

import numpy as np

import foreword

sys.modules["kenlm"] = foreword  # Before pyctcdecode imports it.

from pyctcdecode import Alphabet, BeamSearchDecoderCTC, LanguageModel  # noqa: E402

LABELS = ["", *" abcdefghijklmnopqrstuvwxyz"]


def heard(text: str, unclear: str) -> np.ndarray:
    """Stand in for a speech model that leans to `text` where `unclear` has another letter."""
    frames = np.full((2 * len(text), len(LABELS)), 1e-6)
    frames[1::2, 0] = 1
    for place, letters in enumerate(zip(text, unclear, strict=True)):
        for letter, chance in zip(letters, (0.55, 0.45), strict=True):
            frames[2 * place, LABELS.index(letter)] += chance
    logs: np.ndarray = np.log(frames)
    return logs


if __name__ == "__main__":
    model = foreword.Model(experts=["kn"], order=3)
    model.learn(Path(sys.argv[1]).read_text("utf-8"))
    decoder = BeamSearchDecoderCTC(Alphabet.build_alphabet(LABELS), LanguageModel(model))
    utterance = heard("call catrin today", "call katryn today")
    print(decoder.decode(utterance))
    model.learn("please write to katryn")  # What the user typed or corrected.
    print(decoder.decode(utterance))
