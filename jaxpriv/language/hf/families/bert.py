"""The masked models that propose neighbours: BERT, RoBERTa and DistilBERT."""

from dataclasses import replace

from jaxpriv.language.architecture import Architecture
from jaxpriv.language.hf.families.family import Config, Family, in_layers

_IGNORED = r".*(pooler\..*|seq_relationship\..*|position_ids|predictions\.bias)|lm_head\.bias"


def _bert(config: Config) -> Architecture:
    width, heads = config.size("hidden_size"), config.size("num_attention_heads")
    config.require_only("position_embedding_type", "absolute")
    config.require_only("is_decoder", supported=False)
    return Architecture(
        vocabulary=config.size("vocab_size"),
        width=width,
        embedding_width=width,
        inner_width=config.size("intermediate_size"),
        depth=config.size("num_hidden_layers"),
        heads=heads,
        key_heads=heads,
        head_width=width // heads,
        context=config.size("max_position_embeddings"),
        activation=config.activation("hidden_act", "gelu"),
        epsilon=config.number("layer_norm_eps", 1e-12),
        tied=config.get("tie_word_embeddings", True),
        biased=frozenset({"query", "key", "value", "out", "up", "down"}),
        order="post",
        position_offset=0,
        masked=True,
        token_types=config.size("type_vocab_size", 2),
    )


def _roberta(config: Config) -> Architecture:
    config.require_only("hidden_act", "gelu")  # Its head uses this one, whatever the layers use.
    architecture = _bert(config)
    offset = config.get("pad_token_id", 1) + 1
    return replace(architecture, position_offset=offset, context=architecture.context - offset)


def _distilbert(config: Config) -> Architecture:
    config = config.aliased(hidden_size="dim", num_attention_heads="n_heads", num_hidden_layers="n_layers")
    spelling = {
        "hidden_size": "dim", "num_attention_heads": "n_heads", "intermediate_size": "hidden_dim",
        "num_hidden_layers": "n_layers", "hidden_act": "activation",
    }  # fmt: skip
    shared = {key: config.get(key) for key in ("vocab_size", "max_position_embeddings", "tie_word_embeddings")}
    as_bert = shared | {ours: config.get(theirs) for ours, theirs in spelling.items()}
    return replace(_bert(Config(as_bert)), token_types=0)


def _embeddings(model: str) -> dict[str, str]:
    return {
        "embed": f"{model}.embeddings.word_embeddings",
        "positions": f"{model}.embeddings.position_embeddings",
        "token_types": f"{model}.embeddings.token_type_embeddings",
        "embed_norm": f"{model}.embeddings.LayerNorm",
    }


def _encoder(model: str) -> dict[str, str]:
    return _embeddings(model) | in_layers(
        f"{model}.encoder.layer",
        query="attention.self.query",
        key="attention.self.key",
        value="attention.self.value",
        out="attention.output.dense",
        attention_norm="attention.output.LayerNorm",
        up="intermediate.dense",
        down="output.dense",
        mlp_norm="output.LayerNorm",
    )


BERT = Family(
    _bert,
    _encoder("bert")
    | {
        "transform": "cls.predictions.transform.dense",
        "final_norm": "cls.predictions.transform.LayerNorm",
        "head_bias": "cls.predictions",
    },
    prefix="bert.",
    heads=("cls.predictions.decoder",),
    ignored=_IGNORED,
)
ROBERTA = Family(
    _roberta,
    _encoder("roberta") | {"transform": "lm_head.dense", "final_norm": "lm_head.layer_norm", "head_bias": "lm_head"},
    prefix="roberta.",
    heads=("lm_head.decoder",),
    ignored=_IGNORED,
)
DISTILBERT = Family(
    _distilbert,
    _embeddings("distilbert")
    | {"transform": "vocab_transform", "final_norm": "vocab_layer_norm", "head_bias": "vocab_projector"}
    | in_layers(
        "distilbert.transformer.layer",
        query="attention.q_lin",
        key="attention.k_lin",
        value="attention.v_lin",
        out="attention.out_lin",
        attention_norm="sa_layer_norm",
        up="ffn.lin1",
        down="ffn.lin2",
        mlp_norm="output_layer_norm",
    ),
    prefix="distilbert.",
    heads=("vocab_projector",),
    ignored=_IGNORED,
)
