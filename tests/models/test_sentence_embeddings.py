"""The example and its job, on a small encoder of our own in the files of the real one."""

import numpy as np
import pytest
from models.support import onnx_model
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from support.replays import rehearsals
from typer.testing import CliRunner

import opwright as ow
from opwright.backends.cpu.runtime import replay
from opwright.bench import timing
from opwright.bench.jobs import example
from opwright.cli.main import app

tokenizers = pytest.importorskip("tokenizers")

WORDS = ["?", "a", "the", "cat", "dog", "river"]
ENCODER = """
encoder (int64[b, n] input_ids, int64[b, n] attention_mask, int64[b, n] token_type_ids)
    => (float[b, n, 8] last_hidden_state) <int64[4] heads = {0, 0, 2, 4}, int64[3] whole = {0, 0, 8},
    int64[2] inner = {1, 2}, float step = {0.01}> {
    x = Gather(table, input_ids)
    PRODUCT
    parts = Reshape(projected, heads)
    queries = Transpose<perm = [0, 2, 1, 3]>(parts)
    keys = Transpose<perm = [0, 2, 3, 1]>(parts)
    scores = MatMul(queries, keys)
    spread = Unsqueeze(attention_mask, inner)
    mask = Cast<to = 1>(spread)
    bonus = Log(mask)
    masked = Add(scores, bonus)
    shares = Softmax(masked)
    mixed = MatMul(shares, queries)
    back = Transpose<perm = [0, 2, 1, 3]>(mixed)
    last_hidden_state = Reshape(back, whole)
}"""
PRODUCTS = {
    "model": "projected = MatMul(x, weights)",
    "model_quantized": """bytes, scale, zero = DynamicQuantizeLinear(x)
    sums = MatMulInteger(bytes, steps, zero)
    floats = Cast<to = 1>(sums)
    both = Mul(scale, step)
    projected = Mul(floats, both)""",
}


@pytest.fixture
def folder(tmp_path):
    rng = np.random.default_rng(0)
    steps = rng.integers(-99, 99, (8, 8), np.int8)
    arrays = {"table": rng.standard_normal((len(WORDS), 8), np.float32), "steps": steps}
    arrays["weights"] = steps * np.float32(0.01)
    (tmp_path / "onnx").mkdir()
    for name, product in PRODUCTS.items():
        model = onnx_model(ENCODER.replace("PRODUCT", product))
        model.graph.initializer.extend(numpy_helper.from_array(array, key) for key, array in arrays.items())
        (tmp_path / "onnx" / f"{name}.onnx").write_bytes(model.SerializeToString())
    splitter = tokenizers.Tokenizer(tokenizers.models.WordLevel({x: n for n, x in enumerate(WORDS)}, "?"))
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    splitter.save(str(tmp_path / "tokenizer.json"))
    return tmp_path


@pytest.mark.parametrize("quantised", [False, True])
def test_the_example_agrees_with_onnx(quantised, folder):
    ours = example("sentence_embeddings.py")
    model, vocabulary = ours.files(quantised, folder)
    embed, feeds = ours.embedder(model), ours.tokenizer(vocabulary)(["a cat", "the dog , the river"])
    assert feeds["input_ids"].tolist() == [[1, 3, 0, 0, 0], [2, 4, 0, 2, 5]]
    with np.errstate(divide="ignore"):
        (tokens,) = ReferenceEvaluator(str(model)).run(None, feeds)
    means = np.stack([tokens[0, :2].mean(0), tokens[1].mean(0)])
    np.testing.assert_allclose(embed(feeds), means / np.linalg.norm(means, axis=1, keepdims=True), atol=1e-5)


def bench_with(download, monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.setattr(pytest.importorskip("huggingface_hub"), "hf_hub_download", download)
    monkeypatch.setattr(timing, "BRISK", timing.Pace(1, 0, 0))
    return CliRunner().invoke(app, ["bench", "--jobs", "minilm", "--size", "tiny"])


@pytest.mark.exhaustive
def test_the_job_agrees_with_its_peer(folder, monkeypatch):
    result = bench_with(lambda _, name: folder / name, monkeypatch)
    assert result.exit_code == 0 and "MiniLM, quantised: small batches" in result.output, result.output


def test_the_job_says_why_it_cannot_run(monkeypatch):
    def fail(*_):
        raise OSError("no network")

    assert "Leaving out minilm: Xenova/all-MiniLM-L6-v2 is not to be had" in bench_with(fail, monkeypatch).output


@pytest.mark.skipif(not replay.IS_ON, reason="nothing is replayed")
@pytest.mark.parametrize("quantised", [False, True])
def test_the_model_is_planned_once(quantised, folder):
    """Also where a length equals the number of heads, or the number of tokens equals the width."""
    ours = example("sentence_embeddings.py")
    embed = ours.embedder(ours.files(quantised, folder)[0])
    with rehearsals() as found:
        for shape in (3, 5), (3, 2), (2, 4), (5, 7):
            embed(dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), np.ones(shape, np.int64)))
    assert sum(isinstance(each.__self__, ow.Graph) for each in found) == 1
