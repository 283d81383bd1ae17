"""Large models give the same answers with drafts, in fewer passes."""

import numpy as np
import pytest

from foreword import Drafter, InputError, LlamaDrafter
from foreword.engine.drafting.pacing import Pacer
from tests.engine.drafting.answers import next_after, phrase

SIZES = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.fixture(autouse=True)
def cheap_checks(monkeypatch):
    monkeypatch.setattr(Pacer, "costs", lambda _: [1 + 0.02 * n for n in range(17)])


@pytest.fixture(params=["llama", "mistral", "gpt2"])
def model(request):
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    own = {"intermediate_size": 32, "num_key_value_heads": 2}
    own = {"llama": own, "mistral": own | {"sliding_window": 8}, "gpt2": {"n_positions": 70}}
    torch.manual_seed(0)
    ends = {"eos_token_id": None, "bos_token_id": 0, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(request.param, **SIZES, **own[request.param], **ends)
    return transformers.AutoModelForCausalLM.from_config(config).double().eval()


class Streamer(list):
    def put(self, ids):
        self.append(ids.tolist())

    def end(self):
        self.append("end")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_sample": True, "top_k": 2, "repetition_penalty": 1.1},
        {"stopping_criteria": [lambda ids, _: ids.new_tensor([ids.shape[1] == 41]).bool()]},
    ],
    ids=["greedy", "sampled", "stopped"],
)
def test_generate_gives_what_it_would_without_drafts(model, options):
    import torch

    fast, passes = Drafter(50).attach(model), []
    model.get_output_embeddings().register_forward_hook(lambda *_: passes.append(1))

    def run(which):
        torch.manual_seed(1)
        passes.clear()
        inputs = torch.tensor([phrase(0, 10, 50)]), torch.tensor([[0] + [1] * 9])
        out = which.generate(
            inputs[0],
            attention_mask=inputs[1],
            max_new_tokens=60,
            streamer=(streamer := Streamer()),
            return_dict_in_generate=True,
            output_scores=True,
            **options,
        )
        seen = out.sequences.tolist(), streamer, out.cache.get_seq_length()
        return seen, torch.cat(out.scores), len(passes)

    plain, scores, plain_passes = run(model)
    for _ in range(3):
        ours, our_scores, our_passes = run(fast)
        assert ours == plain
        assert torch.allclose(our_scores, scores, atol=1e-5)
    assert our_passes < plain_passes / 2


@pytest.mark.parametrize(
    ("rows", "options"),
    [(2, {}), (1, {"num_beams": 2}), (1, {"use_cache": False}), (1, {"guidance_scale": 1.5})],
)
def test_other_kinds_of_decoding_are_left_as_they_are(model, rows, options):
    import torch

    inputs, fast = torch.tensor([phrase(n, 10, 50) for n in range(rows)]), Drafter(50).attach(model)
    plain = model.generate(inputs, max_new_tokens=20, **options)
    for _ in range(2):
        assert torch.equal(fast.generate(inputs, max_new_tokens=20, **options), plain)
    with pytest.raises(InputError, match="has 50 ids"):
        Drafter(49).attach(model)


def test_a_next_turns_prompt_is_not_taken_for_an_answer():
    drafter, secret, said = Drafter(1000), phrase(1), phrase(2)
    plug, ids = LlamaDrafter(drafter), []
    for _ in range(5):
        ids += secret
        for each in said:
            ids.append(each)
            plug(np.array(ids, np.intc))
    plug.close()
    assert next_after(drafter, said[1:10]) == said[10:12]
    assert next_after(drafter, secret[:10])[:1] != secret[10:11]


def tiny_gguf(path):
    """Write a Llama with random weights, whose tokens are bytes."""
    gguf, rng = pytest.importorskip("gguf"), np.random.default_rng(0)
    writer, tokens = gguf.GGUFWriter(path, "llama"), ["<unk>", "<s>", "</s>"]
    tokens += [f"<0x{n:02X}>" for n in range(256)]
    sizes = {"context_length": 1024, "embedding_length": 64, "block_count": 1, "head_count": 2}
    more = {"feed_forward_length": 64, "layer_norm_rms_eps": 1e-5, "tokenizer_model": "llama"}
    more |= {"token_list": tokens, "token_types": [2, 3, 3] + [6] * 256}
    for name, value in (sizes | more).items():
        getattr(writer, f"add_{name}")(value)
    for name in "token_embd", "output":
        writer.add_tensor(f"{name}.weight", rng.normal(0, 1, (259, 64)).astype(np.float32))
    for name in "output_norm", "blk.0.attn_norm", "blk.0.ffn_norm":
        writer.add_tensor(f"{name}.weight", np.ones(64, np.float32))
    for name in "attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down":
        writer.add_tensor(f"blk.0.{name}.weight", rng.normal(0, 0.05, (64, 64)).astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return str(path)


@pytest.mark.slow  # Installing llama-cpp-python compiles it.
def test_llama_cpp_gives_what_it_would_without_drafts(tmp_path):
    llama_cpp, path = pytest.importorskip("llama_cpp"), tiny_gguf(tmp_path / "tiny.gguf")

    def run(**options):
        llama, passes = llama_cpp.Llama(path, n_ctx=1024, verbose=False, **options), []
        evaluate = llama.eval
        llama.eval = lambda ids: (passes.append(1), evaluate(ids))
        greedy = {"max_tokens": 200, "temperature": 0, "logit_bias": {2: -1000}}
        prompts = "one", "two" * 200, "one"
        return [llama(each, **greedy)["choices"][0]["text"] for each in prompts], len(passes)

    plain, plain_passes = run()
    ours, our_passes = run(draft_model=LlamaDrafter(Drafter(259)), logits_all=True)
    assert ours == plain
    assert our_passes < plain_passes / 2
