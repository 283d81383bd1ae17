"""Running a causal transformer over a tree of pieces, with a key-value cache within a budget."""

import inspect
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path as Folder
from typing import Any

import numpy as np
import torch
import transformers

from foreword.protocol.errors import DeviceError, InputError
from foreword.protocol.messages import Floats
from foreword.workers.pretrained.pieces import Path, Pieces

_Layers = list[tuple[torch.Tensor, torch.Tensor]]
"""Each layer's keys and values, of the shape (1, heads, pieces, width)."""
Steer = Callable[[torch.Tensor], torch.Tensor]
"""Takes a row of inner state for each node, and returns what to add to its final state."""
_DEPTH = 0.9
"""The share of the layers that come before the inner state, which says more than the final one."""
_EXPENDABLE = 128
"""A cached context is dropped for a new one that shares all but this many of its pieces."""
_AT_ONCE = 16
"""The most new pieces to get logits for. Beyond that, a second pass without logits is cheaper."""
_LOCAL: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}


def _load_model(folder: Folder) -> Any:
    """Return a model and a report on its loading. Its config has no say in what code is run.

    Left alone, transformers fetches kernels from the hub for the attention, the mixture of experts
    or the quantisation that a config names, and for some recurrent models.
    """
    config = transformers.AutoConfig.from_pretrained(folder, **_LOCAL)
    if any(
        getattr(each, "quantization_config", None) for each in (config, config.get_text_config())
    ):
        raise ValueError("it is quantised, which takes code from elsewhere")
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise ValueError(f"it is of the type {config.model_type}")
    kind: Any = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    if not {"cache", "past_key_values"} & inspect.signature(kind.forward).parameters.keys():
        raise ValueError("it keeps no cache of keys and values, as a causal transformer does")
    vars(config).pop("transformers_weights", None)  # It could name a pickle.
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder,
        config=config,
        attn_implementation="sdpa" if kind._supports_sdpa else "eager",
        experts_implementation="eager",
        use_kernels=False,
        use_safetensors=True,
        dtype=torch.float32,
        output_loading_info=True,
        **_LOCAL,
    )


@dataclass(eq=False)
class _Cached:
    pieces: Path
    layers: _Layers

    @property
    def size(self) -> int:
        return sum(keys.nbytes + values.nbytes for keys, values in self.layers)

    def shared(self, pieces: Path) -> int:
        """Return the length of the prefix that this context shares with `pieces`."""
        length = min(len(pieces), len(self.pieces))
        differing = np.flatnonzero(np.not_equal(pieces[:length], self.pieces[:length]))
        return int(differing[0]) if len(differing) else length


class Transformer:
    """A frozen model. Its cache is found by content, so a copy of a stream shares the original's.

    A context that has been evicted from the cache is computed again when it is next needed.
    """

    def __init__(self, folder: Folder, device: str, budget: int) -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise DeviceError("--device cuda needs a GPU, but PyTorch finds none: use --device cpu")
        self.device = "cuda" if device != "cpu" and torch.cuda.is_available() else "cpu"
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            self._model, loading = _load_model(folder)
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **_LOCAL)
        except Exception as error:  # The libraries below it raise many kinds.
            cause = next(iter(str(error).splitlines()), "") or type(error).__name__
            raise InputError(
                f"is not a causal language model that can be loaded: {cause}"
            ) from error
        if loading["missing_keys"]:
            raise InputError(f"its weights lack {min(loading['missing_keys'])}")
        self._model.to(self.device).eval()
        config = self._model.config
        keywords = inspect.signature(self._model.forward).parameters
        self._cache_keyword = "cache" if "cache" in keywords else "past_key_values"
        self.pieces = Pieces(tokenizer, config.vocab_size)
        starts = tokenizer.bos_token_id, tokenizer.eos_token_id, *(self.pieces.encode(b"\n") or ())
        self.start: int = next(each for each in starts if each is not None)
        """The piece that a stream begins with."""
        limits = (getattr(config, key, 0) for key in ("max_position_embeddings", "sliding_window"))
        self.longest: int = min(filter(None, limits), default=1 << 30)
        """The most pieces that the model can attend to."""
        self._budget, self._cache = budget, list[_Cached]()
        self._check_tree_attention()

    @cached_property
    def _inner_layer(self) -> torch.nn.Module:
        stacks = (each for each in self._model.modules() if isinstance(each, torch.nn.ModuleList))
        layers = max(stacks, key=lambda stack: sum(each.numel() for each in stack.parameters()))
        return layers[int(_DEPTH * len(layers))]

    @property
    def widths(self) -> tuple[int, int]:
        """The sizes of the inner state and the final one."""
        head = self._model.get_output_embeddings()
        return self._model.config.get_text_config().hidden_size, head.weight.shape[1]

    @property
    def cached_bytes(self) -> int:
        return sum(each.size for each in self._cache)

    def _check_tree_attention(self) -> None:
        """Refuse a model in which a piece sees its siblings, since that would be looking ahead."""
        a, b, c = (self.pieces.encode(each) or (0,) for each in (b"a", b"b", b"c"))
        try:
            beside = self.run((self.start, *c), [*a, *b], [0, 0], ())
            alone = self.run((self.start, *c), [*b], [0], ())
        except (AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"its kind of model takes no attention mask: {error}") from error
        if not np.allclose(beside[[0, 2]], alone, rtol=0.01, atol=1e-7):
            raise InputError("it is not a causal transformer that follows an attention mask")
        self._cache.clear()

    @torch.inference_mode()  # type: ignore[untyped-decorator, unused-ignore]
    def run(
        self,
        context: Path,
        pieces: Sequence[int],
        parents: Sequence[int],
        kept: Sequence[int],
        steer: Steer | None = None,
    ) -> Floats:
        """Return the next piece's distribution after each node of a tree, a row for each.

        Node 0 is the end of `context`, and node i + 1 is `pieces[i]` after the node `parents[i]`.
        `kept` is a path of nodes from node 0, which are cached as the context's continuation.
        `steer` changes the distributions, but nothing that is cached.
        """
        past, nodes = len(context) - 1, [context[-1], *pieces]
        cache = self._cache_of(context[:-1])
        sees = np.zeros((len(nodes), past + len(nodes)), bool)
        sees[0, : past + 1] = True
        for node, parent in enumerate(parents, 1):
            sees[node] = sees[parent]
            sees[node, past + node] = True
        mask = np.where(sees, np.float32(0), np.finfo(np.float32).min)
        with self._steered(steer) if steer else nullcontext():
            logits = self._model(
                input_ids=self._tensor([nodes]),
                attention_mask=self._tensor(mask[None, None]),
                position_ids=self._tensor(sees.sum(axis=1)[None] - 1),
                use_cache=True,
                **{self._cache_keyword: cache},
            ).logits[0]
        places = self._tensor([*range(past), *(past + node for node in kept)]).long()
        layers = [(each.keys, each.values) for each in cache.layers]
        if len(kept) < len(nodes):
            layers = [(keys[:, :, places], values[:, :, places]) for keys, values in layers]
        self._remember(_Cached((*context[:-1], *(nodes[node] for node in kept)), layers))
        probs: Floats = logits.softmax(-1).cpu().numpy()
        return probs

    @contextmanager
    def _steered(self, steer: Steer) -> Iterator[None]:
        """Shift the final states of a pass. Hooks leave the model to scale or cap its logits."""
        shifts = list[torch.Tensor]()

        def read(_: object, args: tuple[torch.Tensor, ...], named: dict[str, Any]) -> None:
            inner = args[0] if args else named["hidden_states"]
            shifts.append(steer(inner[0].cpu()).to(self.device))

        head = self._model.get_output_embeddings()
        with (
            self._inner_layer.register_forward_pre_hook(read, with_kwargs=True),
            head.register_forward_pre_hook(lambda _, args: args[0] + shifts[0]),
        ):
            yield

    def errors(self, rows: Floats, pieces: Path) -> torch.Tensor:
        """Return the slope in the final state of each piece's log probability under its row."""
        embeddings: torch.Tensor = self._model.get_output_embeddings().weight.detach()
        return (embeddings[self._tensor(pieces)] - self._tensor(rows) @ embeddings).cpu()

    def after(self, context: Path) -> Floats:
        """Return the next piece's distribution, in one pass unless much of the context is new."""
        cached = max((each.shared(context) for each in self._cache), default=0)
        start = min(max(cached + 1, len(context) - _AT_ONCE), len(context))
        new = context[start:]
        probs: Floats = self.run(context[:start], new, range(len(new)), range(len(new) + 1))[-1]
        return probs

    def _tensor(self, values: object) -> torch.Tensor:
        return torch.as_tensor(values, device=self.device)

    def _cache_of(self, pieces: Path) -> "transformers.DynamicCache":
        """Return the keys and values of `pieces`, computing those that are not cached."""
        cache, length = transformers.DynamicCache(), 0
        if self._cache:
            best = max(self._cache, key=lambda each: each.shared(pieces))
            length = best.shared(pieces)
            for layer, (keys, values) in enumerate(best.layers if length else ()):
                cache.update(keys[:, :, :length], values[:, :, :length], layer)
        if length < len(pieces):
            missing = self._tensor([pieces[length:]])
            self._model.base_model(
                input_ids=missing, use_cache=True, **{self._cache_keyword: cache}
            )
        return cache

    def _remember(self, new: _Cached) -> None:
        def superseded(old: _Cached) -> bool:
            shared = old.shared(new.pieces)
            return len(old.pieces) - shared <= min(_EXPENDABLE, shared)

        self._cache = [old for old in self._cache if not superseded(old)]
        self._cache.append(new)
        while self.cached_bytes > self._budget:
            self._cache.pop(0)

    def release(self, context: Path) -> None:
        """Drop the cache of a context that no stream will go on from."""
        self._cache = [each for each in self._cache if each.shared(context) < len(each.pieces)]


def use_all_cores() -> None:
    """Lift a worker's limit of one thread, since the other experts wait for this one."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    torch.set_num_threads(len(allowed) or os.cpu_count() or 1)
