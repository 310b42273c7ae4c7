"""Answers a prompt with a small Llama-style model, whose weights have 16, 8 or 4 bits.

pip install huggingface_hub tokenizers jinja2
python generate.py "Why is the sky blue?" --weights int4
"""

import argparse
import io
import json
import math
import secrets
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from jinja2.sandbox import SandboxedEnvironment
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import warploom as wl

# Tokens that go through the model together.
CHUNK = 512

swiglu = wl.fuse(lambda gate, up: wl.swish(gate) * up)


def linear(x: wl.Array, weight: Any, **options: Any) -> wl.Array:
    return wl.gemm(x, weight.T, **options) if isinstance(weight, wl.Array) else wl.quant.matmul(x, weight, **options)


class Llama:
    def __init__(self, folder: Path, weights: str = "16", dtype: str = "bfloat16") -> None:
        """`weights` is "16", for plain ones, or a format of `wl.quant`. `dtype` is that of the activations."""
        self.config = config = json.loads((folder / "config.json").read_bytes())
        rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
        plain = rope.get("rope_type", rope.get("type", "default")) == "default"
        if config.get("model_type") != "llama" or not plain or config.get("attention_bias") or config.get("mlp_bias"):
            raise ValueError("it is not a Llama model, or has biases or scaled positions")
        self.base = rope.get("rope_theta", config.get("rope_theta", 10000))
        self.heads = config["num_attention_heads"]
        self.key_heads = config.get("num_key_value_heads", self.heads)
        self.size = config.get("head_dim") or config["hidden_size"] // self.heads
        self.dtype = dtype
        index = folder / "model.safetensors.index.json"
        stored = wl.load_dict(index if index.exists() else folder / "model.safetensors")

        def matrix(*names: str, format: str = weights) -> Any:
            """Matrices that take the same input are joined, so that one product serves them all."""
            joined = wl.concat([stored.pop(f"{name}.weight") for name in names])
            if format == "16":
                return joined if dtype == "float32" else joined.astype(dtype)
            return wl.quant.quantize(joined.astype(dtype), format, group_size=32)

        # Four bits cost the most accuracy in the vocabulary, so that keeps eight.
        words = "16" if weights == "16" else "int8"
        self.embedding = matrix("model.embed_tokens", format=words)
        self.head = matrix("lm_head", format=words) if "lm_head.weight" in stored else self.embedding
        self.last_norm = stored["model.norm.weight"]
        self.layers = [
            {
                "norms": [stored[f"{name}.{place}_layernorm.weight"] for place in ("input", "post_attention")],
                "qkv": matrix(*(f"{name}.self_attn.{part}_proj" for part in "qkv")),
                "out": matrix(f"{name}.self_attn.o_proj"),
                "gate_up": matrix(f"{name}.mlp.gate_proj", f"{name}.mlp.up_proj"),
                "down": matrix(f"{name}.mlp.down_proj"),
            }
            for name in (f"model.layers.{n}" for n in range(config["num_hidden_layers"]))
        ]

    def new_cache(self, tokens: int) -> list[wl.Array]:
        """Each layer's keys, and then its values."""
        return [wl.zeros((1, 2 * self.key_heads, tokens, self.size), self.dtype) for _ in self.layers]

    def __call__(self, ids: wl.Array, positions: wl.Array, cache: Sequence[wl.Array]) -> wl.Array:
        """Adds consecutive tokens to the cache, and gives each one's vector. Their positions lie on the device, so a
        captured call serves for every step."""
        take = (
            wl.quant.take if isinstance(self.embedding, wl.quant.QuantizedArray) else lambda x, i: wl.take(x, i, axis=0)
        )
        x = take(self.embedding, ids).astype(self.dtype)
        eps, lengths, turned = self.config["rms_norm_eps"], positions[-1:] + 1, self.heads + self.key_heads
        for layer, past in zip(self.layers, cache):
            qkv = linear(wl.rms_norm(x, layer["norms"][0], eps), layer["qkv"]).reshape(1, len(ids), -1, self.size)
            qkv = wl.moveaxis(qkv, 1, 2)
            qk = wl.rope(qkv[:, :turned], positions, self.base)
            keys, values = past[:, : self.key_heads], past[:, self.key_heads :]
            wl.put(keys, positions, qk[:, self.heads :], axis=2)
            wl.put(values, positions, qkv[:, turned:], axis=2)
            mixed = wl.attention(qk[:, : self.heads], keys, values, causal=True, lengths=lengths)
            x = linear(wl.moveaxis(mixed, 1, 2).reshape(len(ids), -1), layer["out"], c=x)
            gate_up = linear(wl.rms_norm(x, layer["norms"][1], eps), layer["gate_up"]).reshape(len(ids), 2, -1)
            x = linear(swiglu(gate_up[:, 0], gate_up[:, 1]), layer["down"], c=x)
        return wl.rms_norm(x, self.last_norm, eps)

    def logits(self, vectors: wl.Array) -> wl.Array:
        return linear(vectors, self.head, out_dtype=wl.float32)


def generate(model: Llama, prompt: Sequence[int], most: int, seed: int = 0, **sampling: Any) -> Iterator[int]:
    """`sampling` has the keywords of `wl.random.categorical`."""
    cache = model.new_cache(len(prompt) + most)
    ids, positions = wl.asarray(prompt, dtype=wl.int32), wl.arange(len(prompt), dtype=wl.int32)
    token, position, key = wl.zeros(1, wl.int32), wl.asarray([len(prompt) - 1], dtype=wl.int32), wl.asarray([seed])

    def choose(vectors: wl.Array) -> None:
        token[...] = wl.random.categorical(model.logits(vectors[-1:]), seed=key, **sampling)
        wl.add(position, 1, out=position)
        wl.add(key, 1, out=key)

    for first in range(0, len(prompt), CHUNK):
        vectors = model(ids[first : first + CHUNK], positions[first : first + CHUNK], cache)
    choose(vectors)
    step = wl.capture(lambda: choose(model(token, position, cache)))  # one call now replays all of a token's launches
    for count in range(most):
        if count > 0:
            step()
        yield token.item()


def perplexity(model: Llama, ids: Sequence[int]) -> float:
    """Over windows of CHUNK tokens, each of which starts afresh."""
    total, cache = 0.0, model.new_cache(CHUNK)
    for first in range(0, len(ids) - 1, CHUNK):
        window = wl.asarray(ids[first : first + CHUNK + 1], dtype=wl.int32)
        logits = model.logits(model(window[:-1], wl.arange(len(window) - 1, dtype=wl.int32), cache))
        total += wl.cross_entropy(logits, window[1:], "sum").loss.item()
        print(f"\r{first + len(window)} of {len(ids)} tokens", end="", file=sys.stderr)
    print(file=sys.stderr)
    return math.exp(total / (len(ids) - 1))


def as_chat(folder: Path, prompt: str) -> str:
    """The prompt as a user's message, if the model has a template for that."""
    settings, own_file = json.loads((folder / "tokenizer_config.json").read_bytes()), folder / "chat_template.jinja"
    template = own_file.read_text("utf-8") if own_file.exists() else settings.get("chat_template")
    if template is None:
        return prompt
    settings |= {name: x["content"] for name, x in settings.items() if name.endswith("_token") and isinstance(x, dict)}
    environment = SandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    messages = [{"role": "user", "content": prompt}]
    return environment.from_string(template).render(settings, messages=messages, add_generation_prompt=True)


def find_model(name: str) -> Path:
    patterns = ["*.json", "*.jinja", "model*.safetensors"]
    return Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=patterns))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on Hugging Face, or a folder"
    )
    parser.add_argument("--weights", default="16", choices=["16", "int8", "int4", "q8_0", "q4_0"])
    parser.add_argument(
        "--dtype", default="bfloat16", choices=["bfloat16", "float16", "float32"], help="of activations"
    )
    parser.add_argument("--tokens", type=int, default=128, help="the most to generate")
    parser.add_argument("--temperature", type=float, default=0, help="0 takes the likeliest token")
    parser.add_argument("--top-p", type=float, default=0.9)
    parser.add_argument("--seed", type=int, default=secrets.randbits(62))
    parser.add_argument("--perplexity", type=Path, metavar="FILE", help="measure it on this UTF-8 text instead")
    args = parser.parse_args()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # its encoding may lack some of the text's characters
    if args.tokens < 1 or not 0 <= args.temperature < math.inf or not 0 < args.top_p <= 1:
        parser.error("--tokens must be at least 1, --temperature at least 0, and --top-p in (0, 1]")

    try:
        sample = args.perplexity.read_text("utf-8-sig") if args.perplexity else ""
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {args.perplexity} as UTF-8: {error}")

    print(f"loading {args.model} on {wl.default_device()}", file=sys.stderr)
    try:
        folder = find_model(args.model)
        text = sample if args.perplexity else as_chat(folder, args.prompt)
        model = Llama(folder, args.weights, args.dtype)
        tokenizer = Tokenizer.from_str((folder / "tokenizer.json").read_text("utf-8"))
    except (OSError, ValueError) as error:
        parser.error(f"cannot load {args.model}: {error}")
    ids = tokenizer.encode(text, add_special_tokens=args.perplexity is not None or text == args.prompt).ids
    if len(ids) < (2 if args.perplexity else 1):
        parser.error("the text is too short")
    if args.perplexity:
        print(f"perplexity {perplexity(model, ids):.2f}")
        return
    if len(ids) + args.tokens > (most := model.config["max_position_embeddings"]):
        parser.error(f"the model takes {most} tokens; the prompt has {len(ids)}, and --tokens is {args.tokens}")

    ends = model.config["eos_token_id"]
    stream, times = DecodeStream(skip_special_tokens=True), [time.perf_counter()]
    for token in generate(model, ids, args.tokens, args.seed, temperature=args.temperature, top_p=args.top_p):
        times.append(time.perf_counter())
        print(stream.step(tokenizer, token) or "", end="", flush=True)
        if token in (ends if isinstance(ends, list) else [ends]):
            break
    print()
    print(f"{len(ids)} tokens of prompt in {times[1] - times[0]:.2f} s", file=sys.stderr)
    if len(times) > 3:  # the second token also waits for the capture
        print(
            f"{len(times) - 1} new tokens, at {(len(times) - 3) / (times[-1] - times[2]):.1f} tokens/s", file=sys.stderr
        )


if __name__ == "__main__":
    main()
