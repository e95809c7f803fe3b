"""The notes of several reports as one list."""

from jaxpriv.errors import listing
from jaxpriv.report.report import Report


def joined_notes(reports: dict[str, Report]) -> list[str]:
    """Each note once, with the entries that it is about unless that is all of them."""
    notes = dict.fromkeys(note for own in reports.values() for note in own.notes)
    about = {note: [repr(name) for name, own in reports.items() if note in own.notes] for note in notes}
    return [note if len(names) == len(reports) else f"{listing(names, 8)}: {note}" for note, names in about.items()]
