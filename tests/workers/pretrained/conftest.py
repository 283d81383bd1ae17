"""Tiny transformers with random weights, and tokenizers that are trained on the spot."""

from pydoc_data.topics import topics

import pytest

TEXT = topics["assignment"] + "\n\n\n  naïve don’t 中文, “so”...\n" * 20


def make_model(folder, family="llama", seed=0):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    if family == "sentencepiece":
        tokenizer = Tokenizer(models.BPE(byte_fallback=True))
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        trainer = trainers.BpeTrainer(vocab_size=300, special_tokens=["<s>"], show_progress=False)
        tokenizer.train_from_iterator(topics["assignment"].split("\n"), trainer)
        tokenizer.add_tokens([f"<0x{byte:02X}>" for byte in range(256)])
    else:
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        trainer = trainers.BpeTrainer(
            vocab_size=500,
            special_tokens=["<s>"],
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        tokenizer.train_from_iterator([TEXT], trainer)
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>")
    wrapped.save_pretrained(folder)
    torch.manual_seed(seed)
    shared = {"vocab_size": len(wrapped), "initializer_range": 0.3, "bos_token_id": 0}
    if family == "gpt2":
        config = transformers.GPT2Config(n_embd=16, n_layer=2, n_head=2, n_positions=256, **shared)
    else:
        sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2}
        heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
        config = transformers.LlamaConfig(**sizes, **heads, **shared)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session", params=["llama", "gpt2", "sentencepiece"])
def any_tiny(request, tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("tiny"), request.param)
