"""Add a score to each row of a dataset, in two processes: map_dataset.py MODEL DOCUMENTS.jsonl"""

import sys
from typing import Any

from datasets import Dataset

from foreword import Model


def scored(rows: dict[str, list[str]], model: Model) -> dict[str, Any]:
    return {"log10": model.score_batch(rows["text"])}


if __name__ == "__main__":
    model, dataset = Model(sys.argv[1]), Dataset.from_json(sys.argv[2])
    for row in dataset.map(scored, batched=True, num_proc=2, fn_kwargs={"model": model}):
        print(f"{row['log10']:.4f}\t{row['text']!r}")
