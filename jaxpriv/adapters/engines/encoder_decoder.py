"""The `Engine` of sequence-to-sequence models. It needs the extra `torch`."""

from dataclasses import replace
from pathlib import Path

from jaxpriv.adapters.engines.engine import Sizes
from jaxpriv.adapters.engines.pytorch import TorchEngine
from jaxpriv.errors import located
from jaxpriv.language.pytorch.adapter import apply_adapter
from jaxpriv.language.pytorch.checkpoint import read_config, text_sizes
from jaxpriv.language.pytorch.encoder_decoder import check_against_its_loss, load_encoder_decoder
from jaxpriv.language.pytorch.scorer import TorchScorer
from jaxpriv.verdict.checks import Check

_PROMPTS_UNTESTED = (
    "The encoder read each prompt, and only the answers were scored. So this tests whether a prompt with its answer "
    "can be told to be a member. It does not test what the encoder's states give away, or whether a prompt, or a "
    "secret in one, can be drawn from the model."
)


class EncoderDecoderEngine(TorchEngine):
    """It differs from its parent in what it loads. Its texts are those of `adapters/prompts_apart.py`."""

    def sizes(self, folder: Path) -> Sizes:
        with located(folder / "config.json"):
            return Sizes(*text_sizes(read_config(folder)))

    def load_base(self, folder: Path, *, adapter: Path | None, models: int) -> TorchScorer:
        base = load_encoder_decoder(folder, for_adapter=adapter)
        return TorchScorer(base, base)

    def with_tuned(self, scorer: TorchScorer, folder: Path, *, whole: bool) -> TorchScorer:
        if whole:
            return replace(scorer, target=load_encoder_decoder(folder))
        target = apply_adapter(scorer.base, folder)
        with located(folder):
            check_against_its_loss(target)
        return replace(scorer, target=target)

    def checks(self, scorer: TorchScorer) -> list[Check]:
        return [Check("encoder", True, _PROMPTS_UNTESTED, limits_a_pass=True)]
