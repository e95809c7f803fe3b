"""Adapters for the tiny GPT-2 that really were tuned, saved as PEFT saves them."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
from safetensors.numpy import save_file

from jaxpriv.language import lora
from jaxpriv.language.hf.families.gpt2 import GPT2
from jaxpriv.language.transformer import Transformer

RANK = 16
MODULES = ("layers/qkv", "layers/out", "layers/up", "layers/down", "head")


def tune(base, texts, folder, *, steps, batch=32):
    """`texts` are encoded, and their answers are trained on."""
    params, length = base.variables["params"], max(len(text.ids) for text in texts)
    ids = np.array([np.pad(text.ids, (0, length - len(text.ids))) for text in texts])
    scored = np.array([np.pad(text.scored("answers"), (0, length - len(text.ids))) for text in texts])
    shapes = {name: lora.modules(params).get(name, params["embed"])["weight"].shape for name in MODULES}
    random = np.random.default_rng(0)
    factors = {
        name: {"down": random.normal(0, 0.2, (*shape[:-2], RANK, shape[-1])), "up": np.zeros((*shape[:-1], RANK))}
        for name, shape in shapes.items()
    }

    def loss(factors, ids, scored):
        adapter = lora.nested({name: own | {"scale": jnp.ones(shapes[name][:-2])} for name, own in factors.items()})
        positions = jnp.tile(jnp.arange(length - 1), (batch, 1))
        hidden = Transformer(base.architecture).apply(
            {"params": params, "lora": adapter}, ids[:, :-1], positions, 0 * positions
        )
        logits = lora.linear(hidden, params["embed"]["weight"], None, adapter["head"])
        return optax.softmax_cross_entropy_with_integer_labels(logits, ids[:, 1:].ravel()).mean(where=scored.ravel())

    optimizer = optax.adam(optax.cosine_decay_schedule(0.01, steps))

    @jax.jit
    def step(factors, state, ids, scored):
        updates, state = optimizer.update(jax.grad(loss)(factors, ids, scored), state)
        return optax.apply_updates(factors, updates), state

    state = optimizer.init(factors)
    for rows in random.integers(len(texts), size=(steps, batch)):
        factors, state = step(factors, state, ids[rows], scored[rows])

    tensors = {}
    for name, own in factors.items():
        for layer, (path, *_) in enumerate(GPT2.paths(name, base.architecture)):
            for ours, theirs in (("down", "A"), ("up", "B")):
                values = own[ours] if name == "head" else own[ours][layer]
                tensors[f"base_model.model.{path}.lora_{theirs}.weight"] = np.asarray(values)
    folder.mkdir()
    save_file(tensors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": RANK, "target_modules": r".*\.c_\w+|lm_head"}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder
