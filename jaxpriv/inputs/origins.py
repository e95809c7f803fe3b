"""Where a record came from, so that a report can point to it."""

from typing import NamedTuple


class Origin(NamedTuple):
    """No fingerprint or hash covers it, so moving a file costs no stored work.

    Attributes:
        file: As the user named it. Empty for records in memory.
        place: Such as "line 3", or "item 3" where the records are not on lines of their own.
    """

    file: str = ""
    place: str = ""
