"""Turn texts into unit vectors with all-MiniLM-L6-v2, and say how alike they are.

    pip install ".[onnx]" huggingface_hub "tokenizers<1"
    python examples/sentence_embeddings.py [--quantised] [--folder DIR] [TEXT ...]

The model comes from Hugging Face's hub, unless a folder has its `tokenizer.json` and `onnx/`.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

import opwright as ow

MODEL = "Xenova/all-MiniLM-L6-v2"
TEXTS = ["A cat sleeps on the sofa.", "The kitten is napping on a couch.", "Interest rates rose again in March."]


def files(quantised: bool, folder: str | None = None) -> list[Path]:
    """The model's and the tokenizer's."""
    names = "onnx/model_quantized.onnx" if quantised else "onnx/model.onnx", "tokenizer.json"
    if folder:
        return [Path(folder, name) for name in names]
    from huggingface_hub import hf_hub_download

    return [Path(hf_hub_download(MODEL, name)) for name in names]


def tokenizer(path: Path) -> Callable[[list[str]], dict[str, Any]]:
    """From texts to the model's inputs, padded to the longest text."""
    splitter = Tokenizer.from_file(str(path))
    splitter.no_padding()

    def feeds(texts: list[str]) -> dict[str, Any]:
        rows = [(each.ids, each.attention_mask, each.type_ids) for each in map(splitter.encode, texts)]
        inputs = np.zeros((3, len(texts), max(len(ids) for ids, _, _ in rows)), np.int64)
        for place, row in enumerate(rows):
            inputs[:, place, : len(row[0])] = row
        return dict(zip(("input_ids", "attention_mask", "token_type_ids"), inputs, strict=True))

    return feeds


def embedder(path: Path) -> Callable[[dict[str, Any]], Any]:
    """From the model's inputs to the mean of each text's tokens, at unit length. The pooling joins the graph."""
    graph = ow.load(path)
    total = ow.sum(graph["last_hidden_state"] * graph["attention_mask"][:, :, None].astype("float32"), axis=1)
    unit = total / ow.sqrt(ow.sum(total * total, axis=1, keepdims=True))
    return lambda feeds: graph.run(feeds, [unit])[unit]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("texts", nargs="*", default=TEXTS)
    parser.add_argument("--quantised", action="store_true", help="use the model with 8-bit weights")
    parser.add_argument("--folder")
    options = parser.parse_args()
    model, vocabulary = files(options.quantised, options.folder)
    vectors = embedder(model)(tokenizer(vocabulary)(options.texts))
    for text, cosines in zip(options.texts, vectors @ vectors.T, strict=True):
        print(*(f"{each:5.2f}" for each in cosines), "", text)


if __name__ == "__main__":
    main()
