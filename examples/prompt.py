"""A prompt that suggests words as you type: python examples/prompt.py [STATE_DIR]

It needs prompt_toolkit. Tab takes a suggestion, Enter has the line learnt, and Ctrl-D ends.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from foreword import Predictor


class Suggestions(Completer):
    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    def get_completions(self, document: Document, _: CompleteEvent) -> Iterator[Completion]:
        for each in self._predictor.suggest(document.text_before_cursor, k=5, phrases=True):
            yield Completion(
                each.text, each.start - each.end, display_meta=f"{each.probability:.0%}"
            )


def main(state: str = "prompt-state") -> None:
    with Predictor.open(state) as predictor, suppress(EOFError, KeyboardInterrupt):
        prompt = PromptSession[str]("> ", completer=Suggestions(predictor))
        while True:
            predictor.learn(prompt.prompt())


if __name__ == "__main__":
    main(*sys.argv[1:2])
