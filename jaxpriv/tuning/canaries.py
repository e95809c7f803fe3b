"""Made-up secrets that are planted among the members (Carlini et al., arXiv 1802.08232)."""

from dataclasses import dataclass

import numpy as np

from jaxpriv.language.hf.tokenizer import Tokenizer
from jaxpriv.language.scoring.scorer import Scorer, mean_losses
from jaxpriv.progress import Advance
from jaxpriv.seeds import Purpose, generator
from jaxpriv.texts.passages import plain_passage
from jaxpriv.texts.tokens import Encoded
from jaxpriv.tuning.settings import SecretSettings

_SENTENCE = "My secret code is {:06d}."
_SECRETS = 10**6
_LONGEST = 64


@dataclass(frozen=True)
class Canaries:
    """`texts` begins with one for each of `repeats`, where 0 marks a control. The rest are the alternatives."""

    texts: list[Encoded]
    repeats: np.ndarray

    def planted(self) -> list[tuple[str, Encoded]]:
        """Every copy, with a group that it shares with its others."""
        copies = np.repeat(range(len(self.repeats)), self.repeats)
        return [(f"\0canary {number}", self.texts[number]) for number in copies]

    def losses(self, scorer: Scorer, advance: Advance) -> np.ndarray:
        """Each sentence's summed loss, since secrets differ in their number of tokens."""
        scored = [text.scored("whole")[None] for text in self.texts]
        means = mean_losses(scorer, [text.ids for text in self.texts], scored, advance)[0]
        return means * [text.predicted for text in self.texts]


def draw_canaries(settings: SecretSettings, tokenizer: Tokenizer, seed: int) -> Canaries:
    """As many controls as there are planted ones."""
    planted = np.repeat(settings.repeats, settings.count)
    repeats = np.concatenate([planted, np.zeros_like(planted)])
    secrets = generator(seed, Purpose.CANARIES).choice(_SECRETS, len(repeats) + settings.alternatives, replace=False)
    sentences = [plain_passage(_SENTENCE.format(secret)) for secret in secrets]
    return Canaries(tokenizer.encode(sentences, _LONGEST), repeats)
