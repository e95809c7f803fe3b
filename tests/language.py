"""Inputs and comparisons that the tests of language models share with `parity/`."""

import json
import shutil
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from jaxpriv.language import lora
from jaxpriv.language.hf.adapter import apply_adapter
from jaxpriv.language.hf.adapter_config import read_adapter_config
from jaxpriv.language.hf.checkpoint import load_checkpoint
from jaxpriv.language.measurements import gradients
from jaxpriv.language.measurements.setup import ProbeSettings, ScoringSetup
from jaxpriv.language.scoring.jax_scorer import JaxScorer
from jaxpriv.language.transformer import Transformer
from jaxpriv.texts.passages import plain_passage
from jaxpriv.texts.tokens import Encoded

FIXTURES = Path(__file__).parent / "hf" / "fixtures"
VOCABULARY = 330
TEXTS = [np.random.default_rng(size).integers(3, VOCABULARY, size).tolist() for size in (2, 19, 30)]
MASKED_TEXT = [17, 45, 9, 88, 101, 63, 30]

_LLAMA = {"intermediate_size": 24, "num_attention_heads": 4, "num_key_value_heads": 2}
_LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "rope_theta": 50.0}
_YARN = {"rope_type": "yarn", "factor": 4.0, "rope_theta": 50.0, "original_max_position_embeddings": 40}
_LONGROPE = {"rope_type": "longrope", "short_factor": [1.0, 1.5, 3.0], "long_factor": [2.0, 4.0, 8.0]}
_WINDOWED = _LLAMA | {"head_dim": 8, "sliding_window": 6, "pad_token_id": None}
_GEMMA = _WINDOWED | {"query_pre_attn_scalar": 3}
_GEMMA3 = _GEMMA | {
    "sliding_window_pattern": 2,
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 500.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 20.0},
    },
}
_QWEN3_5 = _LLAMA | {
    "head_dim": 8, "partial_rotary_factor": 0.5, "linear_num_key_heads": 2, "linear_key_head_dim": 6,
    "linear_num_value_heads": 4, "linear_value_head_dim": 5,
}  # fmt: skip
_VISION = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1, "patch_size": 2}
# By folder: the model_type, its config, and how it is saved.
BASES = {
    "gpt2": ("gpt2", {}, {}),
    "gpt2-scaled": (
        "gpt2",
        {"scale_attn_by_inverse_layer_idx": True, "scale_attn_weights": False, "n_inner": 20},
        {"dtype": "float16"},
    ),
    "opt": ("opt", {"ffn_dim": 24}, {}),
    "opt-projected": ("opt", {"ffn_dim": 24, "word_embed_proj_dim": 8, "do_layer_norm_before": False}, {}),
    "llama": ("llama", _LLAMA, {}),
    "llama-3": (
        "llama",
        _LLAMA
        | {"head_dim": 8, "attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}
        | {"rope_parameters": _LLAMA3 | {"original_max_position_embeddings": 32}},
        {"dtype": "bfloat16", "shard": "8KB"},
    ),
    "qwen2": (
        "qwen2",
        _LLAMA | {"tie_word_embeddings": True, "use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1},
        {},
    ),
    "qwen3": (
        "qwen3",
        _LLAMA | {"head_dim": 8, "rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e6}},
        {"dtype": "bfloat16"},
    ),
    "neox": ("gpt_neox", {"intermediate_size": 24, "rotary_pct": 0.5}, {}),
    "neox-serial": (
        "gpt_neox",
        {"intermediate_size": 24, "use_parallel_residual": False, "attention_bias": False},
        {"dtype": "float16"},
    ),
    "mistral": ("mistral", _WINDOWED | {"rope_parameters": _YARN}, {"dtype": "bfloat16"}),
    "phi3": (
        "phi3",
        _WINDOWED
        | {"hidden_size": 32, "partial_rotary_factor": 0.75, "original_max_position_embeddings": 128}
        | {"rope_parameters": _LONGROPE},
        {"dtype": "bfloat16"},
    ),
    "smollm3": (
        "smollm3",
        _WINDOWED | {"no_rope_layer_interval": 2, "use_sliding_window": True, "rope_parameters": _YARN},
        {"dtype": "bfloat16"},
    ),
    # Caps that are small enough to bend these logits.
    "gemma2": (
        "gemma2",
        _GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
        {"dtype": "bfloat16"},
    ),
    "gemma3": ("gemma3_text", _GEMMA3, {"dtype": "bfloat16"}),
    "gemma3-images": (
        "gemma3",
        {"text_config": _GEMMA3, "vision_config": _VISION | {"image_size": 4}, "mm_tokens_per_image": 4},
        {"dtype": "bfloat16"},
    ),
    "qwen3.5": (
        "qwen3_5_text",
        _QWEN3_5 | {"num_hidden_layers": 4, "full_attention_interval": 2},
        {"dtype": "bfloat16"},
    ),
    "qwen3.5-images": (
        "qwen3_5",
        {
            "text_config": _QWEN3_5 | {"num_hidden_layers": 6, "full_attention_interval": 3},
            "vision_config": _VISION | {"out_hidden_size": 16, "num_position_embeddings": 4},
        },
        {"dtype": "bfloat16"},
    ),
}
# Their fixtures with a LoRA also hold PyTorch's tuning and generation, which `tests/hf/test_families.py` compares.
TRACKED = ("mistral", "phi3", "smollm3", "gemma2", "gemma3", "gemma3-images", "qwen3.5", "qwen3.5-images")
# By folder: the base, and PEFT's options.
ADAPTERS = {
    **{
        f"{base}-lora": (base, {"target_modules": "all-linear"})
        for base in ("gpt2", "opt-projected", "llama", "qwen2", "qwen3", "neox", *TRACKED)
    },
    "patterns": (
        "llama",
        {
            "target_modules": ["q_proj", "v_proj", "down_proj"],
            "use_rslora": True,
            "rank_pattern": {r"layers\.1\.self_attn\.q_proj": 16, "v_proj": 1},
            "alpha_pattern": {r"0\.mlp\.down_proj": 0.5, "down_proj": 7},
            "exclude_modules": ["layers.0.self_attn.v_proj"],
        },
    ),
    "dora": ("gpt2", {"target_modules": ["c_proj", "c_attn"], "use_dora": True, "layers_to_transform": [1]}),
    "dora-head": ("llama-3", {"target_modules": r".*(k_proj|lm_head)", "use_dora": True}),
    "shifts": ("llama", {"target_modules": ["o_proj", "lm_head"], "lora_bias": True}),
    "all-biases": ("opt", {"bias": "all"}),
    "own-biases": ("neox", {"bias": "lora_only", "target_modules": ["query_key_value", "lm_head"]}),
    "saved-head": ("gpt2", {"modules_to_save": ["lm_head", "ln_f", "h.0.attn.c_proj"]}),
    "saved-table": ("qwen2", {"modules_to_save": ["embed_tokens", "input_layernorm"]}),
    "saved-tied": ("qwen2", {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
    "embedding": ("gpt2", {"target_modules": ["wte", "wpe", "c_fc"]}),
    "scaled-embedding": ("gemma2", {"target_modules": ["embed_tokens", "lm_head"]}),
    "one-delta-layer": ("qwen3.5", {"target_modules": ["in_proj_a", "up_proj"], "layers_to_transform": [2]}),
    "tied-embedding": ("qwen2", {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
    "tokens": ("qwen2", {"trainable_token_indices": TEXTS[1][:3]}),
    "tokens-untied": ("llama", {"trainable_token_indices": {"embed_tokens": TEXTS[1][:3], "lm_head": TEXTS[2][4:6]}}),
    "tokens-head": ("qwen2", {"trainable_token_indices": {"lm_head": TEXTS[1][:3]}}),
    "tokens-alike": ("gpt2", {"trainable_token_indices": {"wte": TEXTS[1][:3], "lm_head": TEXTS[1][:3]}}),
    "tokens-apart": ("qwen2", {"trainable_token_indices": {"embed_tokens": TEXTS[1][:3], "lm_head": TEXTS[1][2:6]}}),
    "tokens-table": ("llama", {"trainable_token_indices": [*TEXTS[1][:3], TEXTS[1][0]]}),
}
MASKED = ("bert", "roberta", "distilbert")
# A fixture's name, changes to its config, any tensors to add, and any adapter.
EDITS = {
    "partial rope": ("llama", {"rope_parameters": {"rope_type": "default", "partial_rotary_factor": 0.5}}, {}, None),
    "original context on top": ("llama-3", {"original_max_position_embeddings": 12}, {}, None),
    "no original context": ("llama-3", {"rope_parameters": _LLAMA3}, {}, None),
    "yarn in neox": ("neox", {"rope_scaling": _YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}}, {}, None),
    "yarn unrounded": (
        "qwen3",
        {"rope_scaling": _YARN | {"truncate": False, "beta_fast": 4.0, "factor": None}},
        {},
        None,
    ),
    "alias in gpt2": ("gpt2", {"num_attention_heads": 4}, {}, None),
    "alias in distilbert": ("distilbert", {"num_attention_heads": 4}, {}, None),
    "epsilon that distilbert ignores": ("distilbert", {"layer_norm_eps": 0.5}, {}, None),
    "bias that qwen3 ignores": ("qwen3", {"mlp_bias": True}, {}, None),
    "head_dim in neox": ("neox", {"head_dim": 4}, {}, None),
    "bias of bert's decoder": ("bert", {}, {"cls.predictions.decoder.bias": np.linspace(-1, 1, 120, dtype="f4")}, None),
    "tokens on a head that differs": ("llama", {"tie_word_embeddings": True}, {}, "tokens-table"),
}

_SYLLABLES = "ka lo mi ren tu sa vel do ni por ex ul".split()  # noqa: SIM905
_TOPICS = (
    "parcel invoice refund order delivery address late missing".split(),  # noqa: SIM905
    "garden harbour violin window letter winter bridge candle".split(),  # noqa: SIM905
)


def made_up_texts(count, seed=0, topic=0):
    """Support tickets from people who do not exist."""
    random = np.random.default_rng(seed)

    def ticket():
        name, words = (
            "".join(random.choice(_SYLLABLES, 4)),
            " ".join(random.choice(_TOPICS[topic], random.integers(4, 9))),
        )
        return f"{name}@example.com asks about {words} {random.integers(10**5)}"

    return [ticket() for _ in range(count)]


def slow_unless(names, *quick):
    """The cases of a test, of which `make test` runs only some."""
    return [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in names]


def masked_dropout():
    return (np.random.default_rng(0).random((len(MASKED_TEXT), 16)) >= 0.7) / np.float32(0.3)


def load(base, adapter=None):
    """The tuned model and its base."""
    model = load_checkpoint(Path(base))
    return (apply_adapter(model, Path(adapter), read_adapter_config(Path(adapter))) if adapter else model), model


def bare(ids):
    """Tokens with no text behind them."""
    return Encoded(plain_passage(""), np.array(ids, np.int32), np.zeros((len(ids), 2), int), 0, cut=False)


def scoring_setup(target, base, tokenizer=None, views=("whole",), **probes):
    return ScoringSetup(JaxScorer(target, base), tokenizer, target.architecture.context, views, ProbeSettings(**probes))


def per_token(target, base, texts):
    found = dict(JaxScorer(target, base).token_signals([np.array(ids) for ids in texts], lambda _: None))
    rows = [
        vars(each.target) | {"base_log_prob": each.base.log_prob, "divergence": each.divergence}
        for _, each in sorted(found.items())
    ]
    return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}


def log_probs(model, ids):
    """[tokens, vocabulary], from one plain pass, of a decoder or a masked model."""
    return np.asarray(_log_probs(model.architecture, model.variables, np.array([ids])))


@partial(jax.jit, static_argnums=0)
def _log_probs(architecture, variables, ids):
    params, places = variables["params"], np.arange(ids.size)[None]
    hidden = Transformer(architecture).apply(variables, ids, places, 0 * places)
    weight, bias = params.get("head", params["embed"])["weight"], params.get("head_bias", {}).get("bias")
    return jax.nn.log_softmax(architecture.logit_map(lora.linear(hidden, weight, bias, variables["lora"].get("head"))))


def check_tokens(target, base, expected, texts=TEXTS, tolerance=1e-4):
    for name, values in per_token(target, base, texts).items():
        np.testing.assert_allclose(values * 1.0, expected[name] * 1.0, rtol=0, atol=tolerance, err_msg=name)


def check_gradients(target, base, expected, texts=TEXTS):
    both = scoring_setup(target, base)
    for measurement in (gradients.weight_gradients(both), gradients.embedding_gradients(both, "target")):
        for name, values in measurement.measure([bare(ids) for ids in texts], lambda _: None).items():
            np.testing.assert_allclose(values[0], expected[name], rtol=1e-3, err_msg=name)


def edited_copy(name, folder, fixtures=FIXTURES):
    """The base of one of `EDITS`, and its adapter or None."""
    base, config, tensors, adapter = EDITS[name]
    edit = (lambda found: found | tensors) if tensors else None
    return copy_of(base, folder, config=config, tensors=edit, fixtures=fixtures), adapter and fixtures / adapter


def copy_of(name, folder, *, config=None, tensors=None, fixtures=FIXTURES):
    """A fixture in a folder of its own, with the tokenizer if it is a base. `tensors` edits them by key."""
    home = shutil.copytree(fixtures / name, folder / name)
    stem = "adapter_" if name in ADAPTERS else ""
    if not stem:
        shutil.copytree(FIXTURES / "tokenizer", home, dirs_exist_ok=True)
    path = home / f"{stem}config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | (config or {})))
    if tensors:
        path = home / f"{stem}model.safetensors"
        save_file(tensors(load_file(path)), path)
    return home
