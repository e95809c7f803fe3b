"""What a transformer is made of: its sizes, and a switch for each way in which the checkpoint families differ."""

from dataclasses import dataclass, field
from typing import Literal

from jaxpriv.language import lora
from jaxpriv.language.head import Head, LogitMap

NormKind = Literal["layer", "rms", "rms_plus_one"]


@dataclass(frozen=True, kw_only=True)
class DeltaNet:
    """The sizes of Gated DeltaNet layers, which keep a state of fixed size in place of attending.

    Attributes:
        in_a_row: How many of them come before each layer of attention. Together, those layers are a *block*.
        key_heads, key_width: Of the queries and keys, which groups of value heads share.
        kernel: How many tokens the convolution reads.
    """

    in_a_row: int
    key_heads: int
    key_width: int
    value_heads: int
    value_width: int
    kernel: int

    @property
    def channels(self) -> int:
        """The entries of a token's queries, keys and values."""
        return 2 * self.key_heads * self.key_width + self.value_heads * self.value_width


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """A transformer's sizes and switches.

    Attributes:
        embedding_width: If it differs from `width`, projections lead in and out.
        inner_width: That of the MLP.
        key_heads: The heads of keys and values, which groups of query heads share.
        context: The most tokens that it can read.
        epsilon: That of the norms.
        tied: Whether the embeddings serve as the head.
        biased: The names of the linear modules that have a bias.
        norm: `rms_plus_one` is RMSNorm that multiplies by 1 + its weight.
        fused: How one module's output holds queries, keys and values; None for three modules.
        order: Norms before each branch, after its sum, or at both of its ends; or both branches side by side.
        gated: Whether the MLP has a gate, as in SwiGLU.
        fused_gate: Whether one module gives that gate, followed by what it multiplies.
        head_norms: Whether each head's queries and keys pass through a norm.
        position_offset: The row of learned positions that the first token uses; None without them.
        embedding_scale: Multiplies the tokens' embeddings, but not a tied head.
        frequencies: Of the rotary positions, one for each pair of entries that is rotated. There is one tuple for all
            layers, or one for each.
        rotary_scales: For each such tuple, what the rotated entries are multiplied by.
        attention_scales: One for each layer. By default 1 / sqrt(head_width).
        attention_cap: Attention's logits are soft-capped at this size.
        attention_gate: Whether each head's query comes with a gate for that head's result.
        windows: How many tokens each layer attends to. By default all.
        delta_net: If some layers do not attend.
        masked: BERT's form: attention in both directions, token types, a norm on the embeddings, a small
            network before the head, and a bias after it.
        logit_map: What is done to each logit after the head's product.
    """

    vocabulary: int
    width: int
    embedding_width: int
    inner_width: int
    depth: int
    heads: int
    key_heads: int
    head_width: int
    context: int
    activation: str
    epsilon: float
    tied: bool
    biased: frozenset[str] = frozenset()
    norm: NormKind = "layer"
    fused: Literal["blocks", "heads"] | None = None
    order: Literal["pre", "post", "both", "parallel"] = "pre"
    gated: bool = False
    fused_gate: bool = False
    final_norm: bool = True
    head_norms: bool = False
    position_offset: int | None = None
    embedding_scale: float = 1.0
    frequencies: tuple[tuple[float, ...], ...] = ()
    rotary_scales: tuple[float, ...] = ()
    attention_scales: tuple[float, ...] = ()
    attention_cap: float | None = None
    attention_gate: bool = False
    windows: tuple[int, ...] = ()
    delta_net: DeltaNet | None = None
    masked: bool = False
    token_types: int = 0
    logit_map: LogitMap = field(default_factory=LogitMap)

    def head(self, variables: lora.Variables) -> Head:
        """The head of the model that has these variables."""
        params = variables["params"]
        return Head(
            weight=params.get("head", params["embed"])["weight"],
            bias=params["head_bias"]["bias"] if self.masked else None,
            factors=variables.get("lora", {}).get("head", {}),
            logit_map=self.logit_map,
        )

    @property
    def block_size(self) -> int:
        """The layers repeat in blocks of so many, of which the last attends."""
        return self.delta_net.in_a_row + 1 if self.delta_net else 1

    @property
    def blocks(self) -> int:
        return self.depth // self.block_size

    def layers_of(self, module: str) -> range:
        """The layers whose tensors are stacked in a module such as `layers/up`, or `layers/2/up` in a longer block."""
        place = int(module.split("/")[1]) if self.delta_net else 0
        return range(place, self.depth, self.block_size)
