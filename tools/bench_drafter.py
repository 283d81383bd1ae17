"""Times transformers' greedy `generate`: plain, with prompt lookup, and with a new `Drafter`.

The three take turns on each prompt, and must give the same ids. Times include reading the prompt.
The code to edit is from Python's own library, and the texts to ask about are its help topics.
"""

import argparse
import inspect
import time
from collections import Counter, defaultdict
from pkgutil import resolve_name
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from foreword import Drafter
from tools.support.timing import show

EDITS = {
    "heapq:_siftup": "Rename the variable childpos to child.",
    "colorsys:rgb_to_hls": "Add a docstring.",
    "shlex:quote": "Rename the argument s to text.",
    "calendar:monthrange": "Add type annotations.",
    "textwrap:indent": "Rename the argument prefix to margin.",
}
QUESTIONS = {
    "assert": "What is the simple form of the assert statement equivalent to, and when is it run?",
    "while": "What do break and continue do in a while loop?",
    "return": "What does return do in a generator function?",
    "del": "What happens when a name is deleted?",
    "truth": "Which objects are considered false?",
}
PROSE = (
    "Write a short story about a lighthouse keeper.",
    "Describe a walk through a market in autumn.",
    "Why do people enjoy gardening?",
    "Write a letter to a friend who has moved abroad.",
    "What might a city be like in two hundred years?",
)


def prompts() -> dict[str, list[str]]:
    edits = [
        f"```python\n{inspect.getsource(resolve_name(name))}```\n{task} Give the whole function."
        for name, task in EDITS.items()
    ]
    asked = [f"{topics[name]}\nAnswer from this text. {each}" for name, each in QUESTIONS.items()]
    return {"Editing code": edits, "Questions about a text": asked, "Free prose": [*PROSE]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--tokens", type=int, default=128, help="the most in an answer")
    parser.add_argument("--lookup", type=int, default=10, help="prompt_lookup_num_tokens")
    args = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    ways = [
        ("plain", model, {}),
        ("lookup", model, {"prompt_lookup_num_tokens": args.lookup}),
        ("drafter", Drafter(model.config.vocab_size).attach(model), {}),
    ]
    model.generate(**tokenizer("Warm up", return_tensors="pt"), max_new_tokens=4)
    rows = []
    for job, texts in prompts().items():
        seconds, tokens, same = defaultdict[str, float](float), 0, Counter[str]()
        for text in texts:
            chat, answers = [{"role": "user", "content": text}], {}
            inputs = tokenizer.apply_chat_template(
                chat, add_generation_prompt=True, return_tensors="pt"
            )
            for name, way, more in (ways := ways[1:] + ways[:1]):
                began = time.perf_counter()
                ids = way.generate(**inputs, max_new_tokens=args.tokens, do_sample=False, **more)
                seconds[name] += time.perf_counter() - began
                answers[name] = ids[0, inputs["input_ids"].shape[1] :].tolist()
            tokens += len(answers["plain"])
            same.update(name for name, each in answers.items() if each == answers["plain"])
        gains = [f"{seconds['plain'] / seconds[name]:.2f}" for name in ("lookup", "drafter")]
        rate = f"{tokens / seconds['plain']:.1f}"
        rows.append([job, rate, *gains, f"{same['drafter']} of {len(texts)}"])
    heads = ["Job", "Plain, tokens/s", "Prompt lookup", "`Drafter`", "Same answers"]
    show("Speed as a multiple of plain decoding's.", heads, rows)


if __name__ == "__main__":
    main()
