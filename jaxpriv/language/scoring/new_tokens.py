"""What the reference says of tokens that were added for the tuning, of which the base knows nothing.

The base's own chance of such a token is tiny, so a model that has only learnt its new markup would seem to give away a
secret. That gain would also drown a true one, in the attacks and in the non-members that a secret must stand out from.
To take the tuned model's chance would hide a secret that is spelt in new tokens.

So the tuned model gets no credit for knowing that a new token comes, but it does for knowing which.
"""

import math
from dataclasses import replace

import numpy as np

from jaxpriv.signals.tokens import TokenSignals


def with_new_tokens(signals: TokenSignals, ids: np.ndarray, new_tokens: range) -> TokenSignals:
    """The signals of the text `ids`. At each new token, the base makes an even guess among the new tokens.

    Where the target does worse than that guess, the two count as equal.
    """
    is_new = (new_tokens.start <= ids[1:]) & (ids[1:] < new_tokens.stop)
    if not is_new.any():
        return signals
    guess = np.minimum(signals.target.log_prob, -math.log(len(new_tokens)))
    base = replace(signals.base, log_prob=np.where(is_new, guess, signals.base.log_prob))
    return TokenSignals(signals.target, base, np.where(is_new, 0, signals.divergence))
