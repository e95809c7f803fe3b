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

    def joined_with(self, other: "RecordIndex") -> "RecordIndex":
        """Adds the records that only `other` has. Entries differ in those if one takes a few members as its prompt."""
        if np.array_equal(self.ids, other.ids):
            return self
        new = np.flatnonzero(~np.isin(other.ids, self.ids))
        return RecordIndex(
            ids=np.concatenate([self.ids, other.ids[new]]),
            member=np.concatenate([self.member, other.member[new]]),
            origins=[self.origins[row] for row in range(len(self.ids))] + [other.origins[row] for row in new.tolist()],
            repeats={**other.repeats, **self.repeats},
            set_aside={**other.set_aside, **self.set_aside},
        )
