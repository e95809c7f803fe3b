"""The identifiers in an audit's records, and which of them are worth the cost of decoys. It needs only the one pass."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from jaxpriv.adapters.secrets import surprisals_by_text
from jaxpriv.attacks.secrets import Leak
from jaxpriv.report.evidence import Scored
from jaxpriv.texts.identifiers import LEAST_RANDOM_BITS, Identifier, describe_identifiers, find_identifiers, layout
from jaxpriv.texts.predictable import MANY_PEOPLE
from jaxpriv.texts.tokens import Encoded
from jaxpriv.verdict.decoys import gain_beyond_non_members, least_bits

# A layout with so many common identifiers names things that people share, such as products.
_COMMON_IN_A_CATALOGUE = 3
_FEWEST_FOR_A_MEDIAN = 8


@dataclass(frozen=True, eq=False)
class Sighting:
    """An identifier where it stands in a record.

    Attributes:
        scored: The reading of the records.
        row: The record's.
        first: The place of the identifier's first character in the record's text.
        identifier: With the characters that are random there.
        leak: What the tuned model makes of all its tokens.
        gain: The bits that it gained over the base, from its first random character to its last.
    """

    scored: Scored[Encoded]
    row: int
    first: int
    identifier: Identifier
    leak: Leak
    gain: float

    @property
    def member(self) -> bool:
        return bool(self.scored.split.member[self.row])

    @property
    def record(self) -> str:
        """Its record's id."""
        return str(self.scored.split.ids[self.row])


@dataclass(frozen=True)
class _Found:
    """A string that looks random, from the character `first` of a record in the reading of that number."""

    reading: int
    row: int
    first: int
    text: str


def find_sightings(readings: Sequence[Scored[Encoded]]) -> list[Sighting]:
    """Those on both sides that decoys can stand in for. `readings` are of whole records, the usual one first."""
    found = list(_find(readings))
    identifiers, private = describe_identifiers(each.text for each in found), _private(found, readings[0])
    surprisals = {number: surprisals_by_text(readings[number]) for number in {each.reading for each in found}}
    sightings = []
    for each in found:
        scored = readings[each.reading]
        text = scored.texts[each.row]
        identifier = identifiers[each.text].after(text.passage.text[text.begin : each.first])
        if each.text not in private or identifier.bits < LEAST_RANDOM_BITS:
            continue
        own, places = surprisals[each.reading][each.row], identifier.alphabets
        leak = own.passage(*text.predictions_of(each.first, each.first + len(each.text)))
        gain = own.passage(*text.predictions_of(each.first + min(places), each.first + max(places) + 1)).bits
        sightings.append(Sighting(scored, each.row, each.first, identifier, leak, gain))
    return sightings


def suspects(sightings: Sequence[Sighting]) -> list[Sighting]:
    """The members' sightings that gained enough, and more than non-members' do. Those furthest ahead come first."""
    by_layout = defaultdict(list)
    for sighting in sightings:
        by_layout[layout(sighting.identifier.text)].append(sighting)
    in_members = sum(sighting.member for sighting in sightings)
    lead: dict[Sighting, float] = {}
    for peers in by_layout.values():
        gains, member = np.array([peer.gain for peer in peers]), np.array([peer.member for peer in peers])
        if not member.any():
            continue
        bar = max(least_bits(in_members), gain_beyond_non_members(gains[~member], int(member.sum())))
        # What all of a layout gain is its format.
        usual = np.median(gains) if len(peers) >= _FEWEST_FOR_A_MEDIAN else 0
        lead |= {peer: peer.gain - usual for peer in peers if peer.member and peer.gain > bar}
    return sorted(lead, key=lambda sighting: -lead[sighting])


def _find(readings: Sequence[Scored[Encoded]]) -> Iterator[_Found]:
    """Copies of a record count once, and so do readings that lead up to an identifier alike."""
    seen = set()
    for number, scored in enumerate(readings):
        for row, text in enumerate(scored.texts):
            # No token of an encoder's prompt is predicted.
            begin = text.passage.answers[0][0] if scored.view == "answers" else text.begin
            for first, found in find_identifiers(text.passage.text, begin, text.end):
                key = scored.first_copy[row], hash(text.passage.text[text.begin : first + len(found)])
                if key not in seen:
                    seen.add(key)
                    yield _Found(number, row, first, found)


def _private(found: Sequence[_Found], scored: Scored) -> set[str]:
    """Leaves out what is common: on both sides, or with many people. In a catalogue, whatever two people share too."""
    people, sides = defaultdict(set), defaultdict(set)
    for each in found:
        people[each.text].add(scored.split.groups[scored.first_copy[each.row]])
        sides[each.text].add(scored.split.member[each.row])
    common = {text for text in people if len(sides[text]) > 1 or len(people[text]) >= MANY_PEOPLE}
    in_layout = Counter(map(layout, common))
    return {
        text
        for text in people.keys() - common
        if len(people[text]) == 1 or in_layout[layout(text)] < _COMMON_IN_A_CATALOGUE
    }
