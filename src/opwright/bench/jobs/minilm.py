"""The embeddings of `examples/sentence_embeddings.py` beside ONNX Runtime's, for texts of changing length."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from opwright.bench.jobs import Program, Step, UnavailableError, example

NEEDS = ("huggingface_hub", "onnx", "onnxruntime", "tokenizers")
# Calls in a step, the most texts in a call, and a text's typical number of words.
_STEPS = {"single texts": (32, 1, 20), "small batches": (6, 12, 30)}
# An activation's last bit can decide which way it is rounded to 8 bits.
_TOLERANCES = {False: 1e-5, True: 4e-2}
# An element is only about 0.05. The two libraries' cosines are above 0.996, and those of two texts below 0.94.
_LEAST_COSINE = 0.99
_WORDS = "a the of in cat dog river city report market rose fell quickly green seven unexpectedly photosynthesis ,"

Embedder = Callable[[dict[str, Any]], Any]


def steps(small: bool, seed: int) -> Iterator[Step]:
    ours, rng = example("sentence_embeddings.py"), np.random.default_rng(seed)
    try:
        files = {quantised: ours.files(quantised) for quantised in (False, True)}
    except Exception as error:  # The hub's client passes on those of its HTTP library.
        raise UnavailableError(f"{ours.MODEL} is not to be had from Hugging Face's hub ({error})") from None
    for quantised, (model, vocabulary) in files.items():
        job = "MiniLM, quantised" if quantised else "MiniLM"
        step = partial(Step, tolerance=_TOLERANCES[quantised], least_cosine=_LEAST_COSINE)
        feeds, embedders = ours.tokenizer(vocabulary), [ours.embedder(model), _with_onnxruntime(model)]
        for name, (calls, most, words) in _STEPS.items():
            batches = [_texts(rng, most, words) for _ in range(2 if small else calls)]
            own, peer = (Program(partial(_embedded, embed, feeds, batches)) for embed in embedders)
            yield step(job, name, own, {"ONNX Runtime": peer})
        # ONNX Runtime plans as it loads, and we do in the first run. Imports and kernels are in memory by now.
        first = _texts(rng, 1, 20)
        own, peer = (
            Program(partial(_reloaded, load, model, feeds(first))) for load in (ours.embedder, _with_onnxruntime)
        )
        yield step(f"{job}, warm reload", "loading again and one text", own, {"ONNX Runtime": peer}, weighed=True)


def _texts(rng: np.random.Generator, most: int, words: int) -> list[str]:
    lengths = words * 2 ** rng.uniform(-2, 1.5, rng.integers(most // 3, most) + 1)
    return [" ".join(rng.choice(_WORDS.split(), round(length))) for length in lengths]


def _embedded(embed: Embedder, feeds: Callable[[list[str]], Any], batches: list[list[str]]) -> list[Any]:
    return [embed(feeds(texts)) for texts in batches]


def _reloaded(load: Callable[[Path], Embedder], model: Path, feeds: dict[str, Any]) -> list[Any]:
    return [load(model)(feeds)]


def _with_onnxruntime(model: Path) -> Embedder:
    import onnxruntime

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])

    def embed(feeds: dict[str, Any]) -> Any:
        (tokens,) = session.run(["last_hidden_state"], feeds)
        total = (feeds["attention_mask"][:, None].astype(np.float32) @ tokens)[:, 0]
        return total / np.linalg.norm(total, axis=1, keepdims=True)

    return embed
