"""Drafts within the plain loop of transformers' `generate`, which asks for one token at a time.

The model's `forward` is given a draft after that token, and answers the next calls from the same
pass for as long as the loop picks the draft's ids. So the loop's sampling, logits processors,
stopping criteria and streamer see just what they would see without drafts.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar

import torch
from transformers import DynamicCache, GenerationMixin, StoppingCriteriaList

from foreword.engine.drafting.pacing import MOST, Pacer
from foreword.engine.drafting.request import Request
from foreword.protocol.errors import InputError

M = TypeVar("M")
_BY_TOKEN = "input_ids", "position_ids", "attention_mask"
_UNDERSTOOD = {*_BY_TOKEN, "cache", "use_cache", "logits_to_keep", "return_dict"}


def attached(model: M, vocab_size: int, begin: Callable[[list[int]], Request]) -> M:
    """Return a shallow copy of a model, whose `generate` makes a request with `begin`."""
    original: Any = model
    if not isinstance(model, GenerationMixin):
        raise InputError("expected a transformers model that can generate")
    if (size := original.config.get_text_config().vocab_size) != vocab_size:
        raise InputError(f"the model has {size:,} ids, and the drafter {vocab_size:,}")
    view, pacers = copy.copy(original), [Pacer()]

    @wraps(original.generate)
    def generate(*args: Any, stopping_criteria: Any = None, **kwargs: Any) -> Any:
        pacer = pacers.pop() if pacers else Pacer()  # Threads have one each.
        run, own = _Run(original, begin, pacer), copy.copy(original)
        own.forward = wraps(original.forward)(lambda *a, **k: run.forward(*a, **k))
        criteria = StoppingCriteriaList([*(stopping_criteria or ()), run.note])
        try:
            return type(own).generate(own, *args, stopping_criteria=criteria, **kwargs)
        finally:
            run.close()
            pacers.append(pacer)

    view.generate = generate
    return view  # type: ignore[no-any-return]


class _Run:
    """One call of `generate`."""

    def __init__(self, model: Any, begin: Callable[[list[int]], Request], pacer: Pacer) -> None:
        self._model, self._begin, self._pacer = model, begin, pacer
        self._request: Request | None = None
        self._places = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        self._length = 0
        self._plain = False
        self._cache: Any = None
        self._picked = list[int]()
        """The loop's ids since the last pass."""
        self._draft = list[int]()
        """The ids of the last pass that the loop has not asked about. They are in the cache."""
        self._outputs: Any = None

    def note(self, ids: Any, *_: Any, **__: Any) -> Any:
        """Take the id that the loop has picked. This is a stopping criterion that never stops."""
        self._plain |= len(ids) > 1 or self._length not in (0, ids.shape[1] - 1)
        if not self._plain:
            self._request = self._request or self._begin(ids[0, :-1].tolist())
            self._picked.append(int(ids[0, -1]))  # This waits for a GPU.
            self._length = ids.shape[1]
            self._pacer.end_step()
        return torch.zeros(len(ids), dtype=torch.bool, device=ids.device)

    def forward(self, *args: Any, **inputs: Any) -> Any:
        if args or not (self._request and self._can_draft(inputs)):
            return self._model.forward(*args, **inputs)
        if self._draft[:1] == self._picked[-1:]:
            del self._draft[0]
        else:
            self._check_draft(self._request, inputs)
        at = self._outputs.logits.shape[1] - len(self._draft) - 1
        return replace(self._outputs, logits=self._outputs.logits[:, at : at + 1])

    def _can_draft(self, inputs: dict[str, Any]) -> bool:
        """Say whether this is a step of one sequence, with a cache that can be cut back."""
        given = {name for name, each in inputs.items() if each is not None and each is not False}
        cache: Any = inputs.get("cache")
        return (
            not self._plain
            and {"input_ids"} <= given <= _UNDERSTOOD
            and inputs["input_ids"].shape == (1, 1)
            and all(inputs[name].ndim == 2 for name in given.intersection(_BY_TOKEN))
            and type(cache) is DynamicCache
            and cache.is_croppable
            and (self._cache is None or cache is self._cache)
        )

    def _check_draft(self, request: Request, inputs: dict[str, Any]) -> None:
        if self._cache is None:
            inputs["cache"].activate_past_recording(recurrent_states_to_keep=MOST)
            self._cache = inputs["cache"]
        self._pacer.settle(len(self._picked))
        self._catch_up()
        room = self._places - self._length if self._places else MOST
        if draft := self._pacer.start_step(request, room):
            count, ids = len(draft), inputs["input_ids"]
            inputs["input_ids"] = torch.cat([ids, ids.new_tensor([draft])], 1)
            if (places := inputs.get("position_ids")) is not None:
                inputs["position_ids"] = places + torch.arange(count + 1, device=places.device)
            if (mask := inputs.get("attention_mask")) is not None:
                inputs["attention_mask"] = torch.cat([mask, mask.new_ones(1, count)], 1)
            if "logits_to_keep" in inputs:
                inputs["logits_to_keep"] = count + 1
        self._outputs, self._draft = self._model.forward(**inputs), draft

    def _catch_up(self) -> None:
        """Give the request what the loop has picked, and take the rest out of the cache."""
        assert self._request
        if self._outputs is not None:
            self._cache.crop(-len(self._draft))
        self._request.extend(self._picked)
        self._picked, self._draft, self._outputs = [], [], None

    def close(self) -> None:
        self._pacer.end_step(timed=False)
        if self._request:
            with self._request:
                self._catch_up()
