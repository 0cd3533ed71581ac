"""What capturing a language model's tokens costs, beside bare passes over the same texts.

python -m benchmarks.tokens /usr/share/games/fortunes      # Debian's `fortunes` package
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.text_pooling import MODEL, TOPICS, read_quotes
from explorer import Session

TOKENS, BATCH_SIZE = 50_000, 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--without-head", action="store_true", help="the blocks alone, and so no loss")
    arguments = parser.parse_args()
    model, tokenizer = AutoModelForCausalLM.from_pretrained(MODEL), AutoTokenizer.from_pretrained(MODEL)
    model = model.transformer if arguments.without_head else model
    tokenizer.pad_token = tokenizer.eos_token
    texts = read_quotes(arguments.folder, each=1000, names=("people", "science", "work", *TOPICS))[0]
    texts = texts[: np.searchsorted(np.cumsum([len(ids) for ids in tokenizer(texts)["input_ids"]]), TOKENS) + 1]
    for _ in range(arguments.rounds):
        started = time.perf_counter()
        with torch.no_grad():
            for start in range(0, len(texts), BATCH_SIZE):
                model(**tokenizer(texts[start : start + BATCH_SIZE], padding=True, return_tensors="pt"))
        bare = time.perf_counter() - started
        options = {"tokenizer": tokenizer, "batch_size": BATCH_SIZE, "layers": [type(model.base_model.h[0])]}
        with tempfile.TemporaryDirectory() as cache, Session(model, texts, cache=cache, **options) as session:
            started = time.perf_counter()
            tokens = session.tokens(limit=TOKENS)
            taken = time.perf_counter() - started
            print(f"{tokens!r}: {taken:.1f} s, bare {bare:.1f} s, {taken / bare:.2f} times")


if __name__ == "__main__":
    main()
