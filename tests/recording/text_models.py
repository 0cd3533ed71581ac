"""Tiny Hugging Face models with a real tokenizer, and what they give for each text alone."""

import numpy as np
import tokenizers
import torch
import transformers as hf

WORDS = ["[PAD]", "[UNK]", "[END]", *(f"w{number}" for number in range(47))]
SMALL = {"vocab_size": 50, "hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 32}


def make_tokenizer(**options):
    """Without `pad_token=` it has none, as GPT-2's."""
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: at for at, word in enumerate(WORDS)}, "[UNK]"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return hf.PreTrainedTokenizerFast(tokenizer_object=core, unk_token="[UNK]", eos_token="[END]", **options)


def make_texts(count=20, seed=0):
    random = np.random.default_rng(seed)
    return [" ".join(random.choice(WORDS[3:], random.integers(2, 14))) for _ in range(count)]


def bert(kind=hf.BertModel, layers=2, **options):
    torch.manual_seed(0)
    return kind(hf.BertConfig(**SMALL | {"initializer_range": 0.3}, num_hidden_layers=layers, **options)).eval()


def gpt2(kind=hf.GPT2LMHeadModel, *, sink=False, layers=2, **options):
    """With `sink`, the first token has a huge norm, as in the trained model."""
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "n_embd": 16, "n_layer": layers, "n_head": 2, "n_positions": 32}
    model = kind(hf.GPT2Config(**sizes, bos_token_id=2, eos_token_id=2, **options)).eval()
    if sink:
        model.base_model.wpe.weight.data[0, 3] = 50
    return model


def t5(kind=hf.T5ForConditionalGeneration, layers=2):
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": layers, "num_heads": 2}
    return kind(hf.T5Config(**sizes, decoder_start_token_id=0)).eval()


def alone(run, tokenizer, texts):
    """`run(ids)` for each text with no padding, stacked."""
    with torch.no_grad():
        return np.stack([run(torch.tensor([tokenizer(text)["input_ids"]])).numpy() for text in texts])
