"""The two examples against `transformers`, on the models that they name. `--full` adds vulkan and webgpu."""

import importlib
import sys

import numpy as np
import pytest

import warploom as wl
from harness.devices import default_device, missing_device
from harness.programs import ROOT, run

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

FOLDER = ROOT / "examples/transformers"
MINILM, SMOLLM = "sentence-transformers/all-MiniLM-L6-v2", "HuggingFaceTB/SmolLM2-135M-Instruct"
PLACES = ["cpu", *(pytest.param(name, marks=pytest.mark.full) for name in ("cuda", "vulkan", "webgpu"))]
QUESTION = "What is the capital of France?"


@pytest.fixture(params=PLACES)
def place(request, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    if reason := missing_device(request.param):
        pytest.skip(reason)
    with default_device(wl.Device(request.param)):
        yield


def test_embeddings(place):
    texts = ["A cat.", "Kernels are compiled on their first call, and kept on disk.", "größe 猫"]
    batch = transformers.AutoTokenizer.from_pretrained(MINILM)(texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        tokens = transformers.AutoModel.from_pretrained(MINILM)(**batch).last_hidden_state
    want = torch.nn.functional.normalize((tokens * batch.attention_mask[..., None]).sum(1))
    np.testing.assert_allclose(
        importlib.import_module("search").Embedder(MINILM)(texts).numpy(), want, rtol=0, atol=1e-5
    )


def test_greedy_tokens(place):
    example, tokenizer = importlib.import_module("generate"), transformers.AutoTokenizer.from_pretrained(SMOLLM)
    chat = tokenizer.apply_chat_template(
        [{"role": "user", "content": QUESTION}], add_generation_prompt=True, tokenize=False
    )
    folder, prompt = example.find_model(SMOLLM), tokenizer(chat, return_tensors="pt")
    assert example.as_chat(folder, QUESTION) == chat
    reference = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    ids = prompt.input_ids[0].tolist()
    want = reference.generate(**prompt, max_new_tokens=8, do_sample=False)[0, len(ids) :].tolist()
    assert list(example.generate(example.Llama(folder, dtype="float32"), ids, len(want), temperature=0)) == want


def test_searching_a_folder(tmp_path):
    (tmp_path / "pets.txt").write_text(
        "Shopping list\f\r\n\r\nFeed the kitten pâté twice a day.\r\n", "utf-8", newline=""
    )
    (tmp_path / "menu.txt").write_text("The café feeds its cat at noon.", "cp1252")
    (tmp_path / "tax.md").write_text("Send the tax return by April.", "utf-8-sig")
    result = run(
        sys.executable,
        FOLDER / "search.py",
        tmp_path,
        "When does the cat eat?",
        "-k",
        1,
        PYTHONIOENCODING="ascii",
        WARPLOOM_DEVICE="cpu",
        WARPLOOM_CHECK="0",
    )
    assert "pets.txt:3\n        Feed the kitten p?t? twice a day." in result.stdout
    assert "3 of 3 paragraphs" in result.stderr and "tokens/s" in result.stderr
    assert "menu.txt, which cannot be read as UTF-8" in result.stderr


def test_perplexity_names_a_text_that_is_not_utf8(tmp_path):
    (tmp_path / "sample.txt").write_text("Some words.", "utf-16")
    result = run(sys.executable, FOLDER / "generate.py", "--perplexity", tmp_path / "sample.txt", status=2)
    assert "sample.txt as UTF-8" in result.stderr


def test_an_answer_in_four_bits():
    result = run(
        sys.executable,
        FOLDER / "generate.py",
        QUESTION,
        "--weights",
        "int4",
        "--tokens",
        10,
        WARPLOOM_DEVICE="cpu",
        WARPLOOM_CHECK="0",
    )
    assert "Paris" in result.stdout and "tokens/s" in result.stderr
