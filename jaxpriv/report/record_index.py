"""What a report needs in order to point to records. It goes into `at_risk.csv` alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from jaxpriv.inputs.origins import Origin, Origins


@dataclass(frozen=True)
class RecordIndex:
    """N records, with any that were read and then left out of the audit.

    Attributes:
        ids: [N] texts.
        member: [N], true if an audited model trained on the record.
        origins: Each one's file and line.
        repeats: By id, the earlier record that has the same text.
        set_aside: By id, why a record was left out.
    """

    ids: np.ndarray
    member: np.ndarray
    origins: Origins | Sequence[Origin]
    repeats: Mapping[str, str] = field(default_factory=dict)
    set_aside: Mapping[str, str] = field(default_factory=dict)
