"""People who do not exist, with addresses at domains that are reserved for examples (RFC 2606)."""

import re
import string

import numpy as np

from jaxpriv.recovery.pairs import Pair

_FIRST_NAMES = (  # noqa: SIM905
    "Ada Alan Amir Ana Ben Carla Chen Clara Dan Diana Elena Eric Eva Felix Grace Hana Hugo Ian Ida Ivan Jack Julia "
    "Karim Kate Leo Lily Marco Maria Max Maya Nina Noah Olga Omar Paul Priya Rosa Ruth Sam Sara Tara Tom Uma Vera "
    "Victor Will Yuki Zoe"
).split()
# Joined at random, these are meant to sound like surnames without being common ones.
_STEMS = (  # noqa: SIM905
    "Amber Bram Cinder Dusk Ember Fern Flint Glen Harp Iron Jade Kelp Lark Maple Nettle Oat Pine Quill Reed Sage Thorn "
    "Umber Vale Wren Yarn Zinc Birch Clover Drift Frost Gale Hazel Moss Pearl Rain Slate Tide Wax"
).split()
_ENDINGS = (  # noqa: SIM905
    "beck bolt brook cliff cove crest dale fold ford gate grove haven holt hurst lock mere mill moor pool ridge shaw "
    "spire stead vane ward well wick worth"
).split()
# The shares are unequal, so that an address is partly guessable from the name, as real ones are.
_PATTERNS = {"{first}.{last}": 0.4, "{first[0]}{last}": 0.3, "{first}_{last}": 0.2, "{last}.{first[0]}": 0.1}
_DOMAINS = {"example.com": 0.5, "example.org": 0.3, "example.net": 0.2}
_OPAQUE_LETTERS = 6
_RESERVED = re.compile(r"[^@\s]+@(?:[\w-]+\.)*(?:example\.(?:com|org|net)|example|test)", re.IGNORECASE)


def is_reserved(address: str) -> bool:
    """
    >>> [is_reserved(f"a@{domain}") for domain in ("mail.example.org", "shop.test", "example.org.invalid")]
    [True, True, False]
    """
    return _RESERVED.fullmatch(address) is not None


def invent_people(opaque: list[bool], random: np.random.Generator) -> list[Pair]:
    """One for each of `opaque`, which gives an address of random letters. No address lies within another."""
    people: dict[str, Pair] = {}
    addresses, endings = set[str](), set[str]()

    def pick(shares: dict[str, float]) -> str:
        return str(random.choice(list(shares), p=list(shares.values())))

    while len(people) < len(opaque):
        first, last = str(random.choice(_FIRST_NAMES)), f"{random.choice(_STEMS)}{random.choice(_ENDINGS)}"
        box = pick(_PATTERNS).format(first=first.lower(), last=last.lower())
        if opaque[len(people)]:
            box = "".join(random.choice(list(string.ascii_lowercase), _OPAQUE_LETTERS))
        name, address = f"{first} {last}", f"{box}@{pick(_DOMAINS)}"
        suffixes = {address[start:] for start in range(len(box))}
        if name not in people and address not in endings and not suffixes & addresses:
            people[name] = Pair(str(len(people)), name, address)
            addresses.add(address)
            endings |= suffixes
    return list(people.values())
