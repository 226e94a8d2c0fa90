"""Generate text with distilgpt2, then fine-tune it for a few steps and generate again.

It needs the `gpt2` extra. The first run downloads 350 MB from the Hugging Face hub.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import fnad
from fnad import nn, optim

PROMPT = "The gradient of a function"
LESSON = (
    "The gradient of a function points uphill, so a model learns by taking small steps the other"
    " way, until the ground is level and the loss is low."
)


def load(model):
    """The parameters, the number of heads and the tokenizer, from a folder or a name on the hub."""
    files = ["config.json", "model.safetensors", "tokenizer.json"]
    folder = Path(model if Path(model).is_dir() else snapshot_download(model, allow_patterns=files))
    config = json.loads((folder / "config.json").read_text())
    stored = load_file(folder / "model.safetensors")
    arrays = {name.removeprefix("transformer."): array for name, array in stored.items()}

    def layer(name):
        return arrays[f"{name}.weight"], arrays[f"{name}.bias"]

    parts = ["ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj"]
    params = {
        "tokens": arrays["wte.weight"],
        "positions": arrays["wpe.weight"],
        "blocks": [{p: layer(f"h.{i}.{p}") for p in parts} for i in range(config["n_layer"])],
        "ln_f": layer("ln_f"),
    }
    return params, config["n_head"], Tokenizer.from_file(str(folder / "tokenizer.json"))


def dense(x, weight, bias):
    return x @ weight + bias


def norm(x, weight, bias):
    return nn.layer_norm(x, weight=weight, bias=bias)


def features(params, tokens, heads):
    """A vector for each position, which depends on no later token."""
    x = params["tokens"][tokens] + params["positions"][: len(tokens)]
    for block in params["blocks"]:
        mixed = dense(norm(x, *block["ln_1"]), *block["attn.c_attn"])
        query, key, value = np.split(mixed.reshape(len(x), 3 * heads, -1), 3, axis=1)
        attended = nn.dot_product_attention(query, key, value, is_causal=True)
        x = x + dense(attended.reshape(x.shape), *block["attn.c_proj"])
        hidden = nn.gelu(dense(norm(x, *block["ln_2"]), *block["mlp.c_fc"]))
        x = x + dense(hidden, *block["mlp.c_proj"])
    return norm(x, *params["ln_f"])


def logits(params, tokens, heads):
    return features(params, tokens, heads) @ params["tokens"].T


@fnad.jit(static_argnames="heads")
def likeliest_after(params, tokens, position, heads):
    return np.argmax(params["tokens"] @ features(params, tokens, heads)[position])


def generate(params, prompt, count, heads):
    """Greedy decoding, in a buffer of the final length so that it compiles once."""
    tokens = np.array(prompt + [0] * count)
    for position in range(len(prompt), len(tokens)):
        tokens[position] = likeliest_after(params, tokens, position - 1, heads)
    return tokens.tolist()


def fine_tune(params, tokens, steps, heads):
    optimizer = optim.chain(optim.clip_by_global_norm(1.0), optim.adamw(2e-4))

    def loss(params):
        return nn.cross_entropy(logits(params, tokens[:-1], heads), tokens[1:])

    @fnad.jit
    def step(params, state):
        value, grads = fnad.value_and_grad(loss)(params)
        updates, state = optimizer.update(grads, state, params)
        return optim.apply_updates(params, updates), state, value

    state = optimizer.init(params)
    for number in range(1, steps + 1):
        params, state, value = step(params, state)
        print(f"step {number}: loss {value:.3f}")
    return params


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a hub name or a folder")
    parser.add_argument("--tokens", type=int, default=24, help="how many to generate")
    parser.add_argument("--steps", type=int, default=6, help="of fine-tuning")
    options = parser.parse_args()

    params, heads, tokenizer = load(options.model)
    prompt = tokenizer.encode(PROMPT).ids
    print("before:", repr(tokenizer.decode(generate(params, prompt, options.tokens, heads))))
    params = fine_tune(params, np.array(tokenizer.encode(LESSON).ids), options.steps, heads)
    print("after:", repr(tokenizer.decode(generate(params, prompt, options.tokens, heads))))


if __name__ == "__main__":
    main()
