"""Members and non-members as one set of records."""

import hashlib
import itertools
import json
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from jaxpriv.errors import listing, located, require
from jaxpriv.inputs.entries import Source
from jaxpriv.inputs.json_values import read_json
from jaxpriv.inputs.names import by_column_key, match_ids
from jaxpriv.inputs.origins import Origin
from jaxpriv.inputs.texts.records import Record, read_records
from jaxpriv.storage import PathLike, as_path

# A JSON file that lists `members` and `non_members`, or such a mapping.
Ids = PathLike | Mapping[str, Sequence[Any]]
# `read_records`, or a function like it for another kind of record.
Reader = Callable[[Source, str, Mapping[str, str]], list[Record]]

SPLIT_FORMAT = 1

_SIDES = ("members", "non_members")


class SetAside(NamedTuple):
    """A record that was read, and is not audited."""

    id: str
    origin: Origin
    member: bool
    why: str


@dataclass(frozen=True)
class Split:
    """N records, members first.

    Attributes:
        ids: [N] texts.
        member: [N] booleans.
        groups: [N] numbers. Records share one if they have the same person or the same text.
        copies: How many records repeat an earlier one on their own side.
        set_aside: Further records, which a report lists as skipped.
    """

    records: list[Record]
    ids: np.ndarray
    member: np.ndarray
    groups: np.ndarray
    copies: int
    set_aside: tuple[SetAside, ...] = ()

    @property
    def subgroups(self) -> np.ndarray | None:
        """[N, K] labels, if the user named K fields as `subgroup`."""
        labels = np.array([record.subgroups for record in self.records])
        return labels if labels.size else None

    def subset(self, kept: np.ndarray) -> "Split":
        """The records that [N] booleans select."""
        records = list(itertools.compress(self.records, kept))
        return replace(self, records=records, ids=self.ids[kept], member=self.member[kept], groups=self.groups[kept])

    def setting_aside(self, dropped: np.ndarray, why: str) -> "Split":
        """Without the records that [N] booleans select, which a report then lists with that reason."""
        aside = [
            SetAside(str(self.ids[row]), self.records[row].origin, bool(self.member[row]), why)
            for row in np.flatnonzero(dropped)
        ]
        return replace(self.subset(~dropped), set_aside=(*self.set_aside, *aside))

    def content_hash(self, side: bool) -> str:
        """Of what one side's records say, in their order, whatever form the file had."""
        digest = hashlib.sha256()
        for index in np.flatnonzero(self.member == side):
            record = self.records[index]
            content = asdict(record.content) | {"rejected": asdict(record.rejected) if record.rejected else {}}
            # A record without these keeps the hash that stored reports give it.
            said = {key: value for key, value in content.items() if key != "prompt_turns" and value != {}}
            digest.update(json.dumps(said, sort_keys=True, default=str).encode())
        return digest.hexdigest()


def split_from_files(
    members: Source, non_members: Source | None, fields: Mapping[str, str], read: Reader = read_records
) -> Split:
    """Reads each side from a file or list of its own. `fields` is what `parse_fields` returns.

    Ids that are absent, or that both sides use, are told apart by their side.

    >>> split_from_files(["a seen text"], ["an unseen text"], {}).ids.tolist()
    ['member-0', 'non-member-0']
    """
    inside = read(members, "members", fields)
    outside = [] if non_members is None else read(non_members, "non_members", fields)
    ids = [record.id for record in inside + outside]
    if None in ids or len(set(ids)) < len(ids):
        ids = [f"member-{record.id or row}" for row, record in enumerate(inside)]
        ids += [f"non-member-{record.id or row}" for row, record in enumerate(outside)]
    return join_sides(inside, outside, ids)


def split_from_ids(data: Source, split: Ids, fields: Mapping[str, str], read: Reader = read_records) -> Split:
    """Reads all the records from `data`, and who is on which side from `split`.

    Records without ids go by their number from 0.

    >>> split_from_ids(["a", "b", "c"], {"members": [2], "non_members": [0]}, {}).ids.tolist()
    ['2', '0']
    """
    by_id = {record.id or str(row): record for row, record in enumerate(read(data, "data", fields))}
    with located("split" if isinstance(split, Mapping) else split):
        content = split if isinstance(split, Mapping) else read_json(as_path(split))
        members, non_members = _listed_sides(content, by_id)
    return join_sides([by_id[name] for name in members], [by_id[name] for name in non_members], members + non_members)


def split_file(split: Split) -> dict[str, bytes]:
    """The file that `split_from_ids` reads, by its name."""
    sides = {"members": split.ids[split.member].tolist(), "non_members": split.ids[~split.member].tolist()}
    return {"split.json": json.dumps({"jaxpriv_split_format": SPLIT_FORMAT} | sides, indent=1).encode()}


def _listed_sides(content: Any, known: Mapping[str, Record]) -> tuple[list[str], list[str]]:
    """The ids of the members and of the non-members."""
    lists = by_column_key(content, _SIDES) if isinstance(content, Mapping) else {}
    require("members" in lists, 'it lists no members. Write {"members": [ids], "non_members": [ids]}.')
    misspelt = [key for key in lists if key != "non_members" and key.replace("_", "").startswith("nonmember")]
    require(not misspelt, f"it has the key '{listing(misspelt)}'. Name it 'non_members'.")
    members, non_members = (_listed_ids(lists.get(key, []), key, known) for key in _SIDES)
    require(members, "'members' is empty. List the records that the adapter was tuned on.")
    both = sorted(set(members) & set(non_members))
    require(not both, f"these ids are both members and non-members: {listing(both)}. Keep each on one side.")
    return members, non_members


def _listed_ids(values: Any, key: str, known: Mapping[str, Record]) -> list[str]:
    values = values.tolist() if isinstance(values, np.ndarray) else values
    require(isinstance(values, list | tuple | range), f"'{key}' must be a list of ids.")
    whole = (int(value) if isinstance(value, float) and value.is_integer() else value for value in values)
    ids = match_ids((str(value).strip() for value in whole), known)
    # One with a space in it may be a record's text.
    unknown = [name if len(name.split()) == 1 else "a text" for name in ids if name not in known]
    require(
        not unknown,
        f"{len(unknown)} of the ids in '{key}' are not in the data ({listing(unknown)}). The data's ids begin "
        f"{listing(list(known)[:3])}; without an 'id' field, they are record numbers from 0.",
    )
    return list(dict.fromkeys(ids))


def normalised(text: str) -> str:
    """A text without its letter case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def join_sides(members: list[Record], non_members: list[Record], names: Sequence[str | None]) -> Split:
    """Makes a `Split`, and refuses a text or a person on both sides. `names` are the ids, members first."""
    records = members + non_members
    ids = np.array(names, str)
    member = np.arange(len(records)) < len(members)
    same_text = first_alike([normalised(record.written) for record in records])
    same_person = first_alike([record.group for record in records])

    leaked = np.flatnonzero(~member & member[same_text])
    require(
        not len(leaked),
        f"{len(leaked)} of the non-members have a member's text, apart from case and spacing: "
        f"{listing(f'{ids[row]} = {ids[same_text[row]]}' for row in leaked)}. Remove them from the non-members.",
    )
    shared = dict.fromkeys(records[row].group for row in np.flatnonzero(~member & member[same_person]))
    require(
        not shared,
        f"these groups have both members and non-members: {listing(shared)}. The model knows those people, so their "
        "other records would hide a leak. Remove them from the non-members.",
    )
    # Each record is linked to the first with its text, and to the first with its person.
    rows = np.arange(len(records))
    ends = (np.concatenate([rows, rows]), np.concatenate([same_text, same_person]))
    links = sparse.coo_array((np.ones(2 * len(rows)), ends), shape=(len(rows), len(rows)))
    _, groups = csgraph.connected_components(links, directed=False)
    return Split(records, ids, member, groups, copies=int((same_text != rows).sum()))


def first_alike(keys: Sequence[str | None]) -> np.ndarray:
    """For each record, the first with the same key. One with no key stands alone."""
    first: dict[str, int] = {}
    return np.array([first.setdefault(key, row) if key else row for row, key in enumerate(keys)])
