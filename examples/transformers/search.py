"""Finds the paragraphs in a folder of text files whose meaning is nearest to a question's.

pip install huggingface_hub tokenizers
python search.py docs "How do I save a model?"
"""

import argparse
import io
import json
import re
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from bert import Bert
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

import warploom as wl

BATCH = 32
MAX_TOKENS = 256
# So many words seldom pass MAX_TOKENS.
MAX_WORDS = 150

masked_mean = wl.fuse(lambda x, place, length: wl.sum(wl.where(place < length, x, 0) / length, axis=1))
unit_length = wl.fuse(lambda x: x / wl.norm(x, axis=-1, keepdims=True))


class Embedder:
    def __init__(self, model: str) -> None:
        folder = Path(
            model if Path(model).is_dir() else snapshot_download(model, allow_patterns=["*.json", "model.safetensors"])
        )
        config = json.loads((folder / "config.json").read_bytes())
        plain = config.get("hidden_act") == "gelu" and config.get("position_embedding_type", "absolute") == "absolute"
        if config.get("model_type") != "bert" or not plain:
            raise ValueError("it is not a BERT model with GELU and absolute positions")
        weights = wl.load_dict(folder / "model.safetensors")
        self.bert = Bert(config, {name.removeprefix("bert."): x.astype(wl.float32) for name, x in weights.items()})
        self.tokenizer = Tokenizer.from_str((folder / "tokenizer.json").read_text("utf-8"))
        self.tokenizer.enable_truncation(min(MAX_TOKENS, config["max_position_embeddings"]))
        self.tokenizer.enable_padding(pad_to_multiple_of=8)
        self.tokens_seen = 0

    def __call__(self, texts: Sequence[str]) -> wl.Array:
        """For each text, the mean of its tokens' vectors, at length 1."""
        encoded = self.tokenizer.encode_batch(list(texts))
        counts = [sum(text.attention_mask) for text in encoded]
        self.tokens_seen += sum(counts)
        lengths = wl.asarray(counts, dtype=wl.int32)
        x = self.bert(wl.asarray([text.ids for text in encoded], dtype=wl.int32), lengths)
        return unit_length(masked_mean(x, wl.arange(x.shape[1], dtype=wl.int32)[:, None], lengths[:, None, None]))


def paragraphs(folder: Path) -> Iterator[tuple[str, str]]:
    """Each one's file and line, and its text. A long one comes in pieces."""
    for path in sorted(folder.rglob("*")):
        if path.suffix.lower() not in (".txt", ".md", ".rst") or not path.is_file():
            continue
        try:
            text, line = path.read_text("utf-8-sig"), 1
        except (OSError, UnicodeError) as error:
            print(f"skipping {path}, which cannot be read as UTF-8: {error}", file=sys.stderr)
            continue
        for paragraph in re.split(r"(\n\s*\n)", text):
            words = paragraph.split()
            for first in range(0, len(words), MAX_WORDS):
                yield f"{path}:{line}", " ".join(words[first : first + MAX_WORDS])
            line += paragraph.count("\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="its .txt, .md and .rst files are searched")
    parser.add_argument("questions", nargs="+")
    parser.add_argument("-k", type=int, default=3, help="paragraphs to show for each")
    parser.add_argument(
        "--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a name on Hugging Face, or a folder"
    )
    args = parser.parse_args()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # its encoding may lack some of the text's characters

    found = sorted(paragraphs(args.folder), key=lambda paragraph: len(paragraph[1]))  # so batches need little padding
    if not found:
        parser.error(f"{args.folder} is not a folder with text in .txt, .md or .rst files")
    if args.k < 1:
        parser.error("-k must be at least 1")
    try:
        embed = Embedder(args.model)
    except (OSError, ValueError) as error:
        parser.error(f"cannot load {args.model}: {error}")

    start, vectors = time.perf_counter(), []
    for first in range(0, len(found), BATCH):
        vectors.append(embed([text for _, text in found[first : first + BATCH]]))
        wl.synchronize()
        rate = embed.tokens_seen / (time.perf_counter() - start)
        done = min(first + BATCH, len(found))
        print(
            f"\r{done} of {len(found)} paragraphs, {rate:,.0f} tokens/s on {wl.default_device()}",
            end="",
            file=sys.stderr,
        )
    print(file=sys.stderr)

    scores, rows = wl.search.knn(embed(args.questions), wl.concat(vectors), min(args.k, len(found)), metric="dot")
    for question, own_scores, own_rows in zip(args.questions, scores.tolist(), rows.tolist()):
        print(question)
        for score, row in zip(own_scores, own_rows):
            print(f"  {score:.2f}  {found[row][0]}\n        {found[row][1][:200]}")


if __name__ == "__main__":
    main()
