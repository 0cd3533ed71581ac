"""What each pooling shows of a causal language model: the texts' topics, or their lengths.

python -m benchmarks.text_pooling /usr/share/games/fortunes      # Debian's `fortunes` package
"""

import argparse
import random
import tempfile
from pathlib import Path

import numpy as np
from transformers import AutoModelForCausalLM, AutoTokenizer

from explorer import Session

TOPICS = ("food", "law", "sports", "startrek", "perl", "medicine", "love", "politics")
MODEL, BLOCKS = "distilbert/distilgpt2", ("h.2", "h.4")


def read_quotes(folder: Path, each: int = 60, names: tuple[str, ...] = TOPICS) -> tuple[list[str], list[str]]:
    texts, topics = [], []
    for topic in names:
        entries = (folder / topic).read_text(errors="ignore").split("\n%\n")
        quotes = [text for entry in entries if 30 < len(text := " ".join(entry.split("\t\t--")[0].split())) < 260]
        chosen = random.Random(0).sample(quotes, min(each, len(quotes)))
        texts, topics = texts + chosen, topics + [topic] * len(chosen)
    return texts, topics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    texts, topics = read_quotes(parser.parse_args().folder)
    model, tokenizer = AutoModelForCausalLM.from_pretrained(MODEL), AutoTokenizer.from_pretrained(MODEL)
    inverse_lengths = [1 / len(ids) for ids in tokenizer(texts)["input_ids"]]
    print(f"{len(texts)} quotes on {len(TOPICS)} topics")
    for pool in ("mean", "auto"):
        with tempfile.TemporaryDirectory() as cache:
            session = Session(model, (texts, topics), tokenizer=tokenizer, layers=BLOCKS, pool=pool, cache=cache)
            for layer, accuracy in session.profile()["knn_accuracy"].items():
                correlation = abs(np.corrcoef(session.project(str(layer), "pca")[:, 0], inverse_lengths)[0, 1])
                print(f"{pool} {layer}: first axis against 1/length {correlation:.3f}, kNN accuracy {accuracy:.2f}")
            session.close()


if __name__ == "__main__":
    main()
