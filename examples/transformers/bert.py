"""The encoder that search.py uses."""

import warploom as wl


class Bert:
    """A BERT encoder, from weights with the names that Hugging Face gives them."""

    def __init__(self, config: dict, weights: dict[str, wl.Array]) -> None:
        self.config, self.weights = config, weights
        for layer in range(config["num_hidden_layers"]):  # one product then gives q, k and v
            name = f"encoder.layer.{layer}.attention.self"
            for kind in ("weight", "bias"):
                parts = [weights.pop(f"{name}.{part}.{kind}") for part in ("query", "key", "value")]
                weights[f"{name}.{kind}"] = wl.concat(parts)

    def linear(self, name: str, x: wl.Array, **options: object) -> wl.Array:
        return wl.gemm(x, self.weights[f"{name}.weight"].T, bias=self.weights[f"{name}.bias"], **options)

    def norm(self, name: str, x: wl.Array) -> wl.Array:
        weight, bias = (self.weights[f"{name}.LayerNorm.{kind}"] for kind in ("weight", "bias"))
        return wl.layer_norm(x, weight, bias, self.config["layer_norm_eps"])

    def __call__(self, ids: wl.Array, lengths: wl.Array | None = None) -> wl.Array:
        """`ids` are [batch, tokens], padded at the end. Gives a vector for each token."""
        batch, tokens = ids.shape
        words, places, kinds = (
            self.weights[f"embeddings.{x}_embeddings.weight"] for x in ("word", "position", "token_type")
        )
        x = self.norm("embeddings", wl.take(words, ids, axis=0) + (places[:tokens] + kinds[0]))
        for layer in range(self.config["num_hidden_layers"]):
            name = f"encoder.layer.{layer}"
            qkv = self.linear(f"{name}.attention.self", x).reshape(
                batch, tokens, 3, self.config["num_attention_heads"], -1
            )
            q, k, v = wl.permute_dims(qkv, (2, 0, 3, 1, 4))
            mixed = wl.moveaxis(wl.attention(q, k, v, lengths=lengths), 1, 2).reshape(x.shape)
            x = self.norm(f"{name}.attention.output", self.linear(f"{name}.attention.output.dense", mixed, c=x))
            hidden = self.linear(f"{name}.intermediate.dense", x, activation="gelu")
            x = self.norm(f"{name}.output", self.linear(f"{name}.output.dense", hidden, c=x))
        return x
