"""A text's cost under a transformer alone, as a user of `transformers` would measure it.

Run it with MODEL, FILE, WINDOW and STRIDE. It prints the cost in bits.
"""

import math
import sys
from pathlib import Path

import torch
import transformers


def bits(name: str, text: str, window: int, stride: int) -> float:
    """Score each piece once, in windows that move on by `stride` pieces."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    ids = [tokenizer.bos_token_id, *tokenizer(text, add_special_tokens=False).input_ids]
    pieces, nats, scored = torch.tensor(ids), 0.0, 1
    while scored < len(ids):
        stop = min(max(scored + stride, window + 1), len(ids))
        context = pieces[None, max(stop - 1 - window, 0) : stop - 1]
        with torch.inference_mode():
            logits = model(context, use_cache=False, logits_to_keep=stop - scored).logits[0]
            nats += torch.nn.functional.cross_entropy(logits, pieces[scored:stop], reduction="sum")
        scored = stop
    return float(nats) / math.log(2)


if __name__ == "__main__":
    name, file, window, stride = sys.argv[1:]
    print(bits(name, Path(file).read_bytes().decode(), int(window), int(stride)))
