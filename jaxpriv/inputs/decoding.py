"""A file's bytes into text."""

import gzip
import re

import charset_normalizer
from etils import epath

from jaxpriv.errors import InputError, blamed_on, require
from jaxpriv.inputs.bounds import MAX_GUNZIPPED_BYTES
from jaxpriv.storage import read_bytes, reading

# What editors and spreadsheets save. UTF-16 needs its byte-order mark.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# Windows-1252 has a character for nearly every byte, so it turns these into nonsense. A model cannot leak nonsense,
# and the audit would pass.
_NOT_WESTERN = re.compile(
    rb"(?=[\x80-\xff])"  # This only makes the search skip ASCII quickly.
    rb"([\xc2-\xc5][\x80-\xbf]|\xe2[\x80-\x84][\x80-\xbf]"  # Accents and punctuation, in UTF-8 that is damaged.
    rb"|[\x80-\xff]{5}"  # A word in another alphabet.
    rb"|\A(\xff\xfe|\xfe\xff))"  # UTF-16 that is damaged.
)


def read_text(path: epath.Path) -> str:
    """Reads a text file in UTF-8, UTF-16 or Windows-1252."""
    return decode(read_bytes(path))


def read_gzipped_text(path: epath.Path) -> str:
    """As `read_text`, for a file that gzip has packed. It stops unpacking at the limit."""
    with (
        reading(path),
        path.open("rb") as packed,
        blamed_on("gzip cannot unpack it", "Pack it again, or drop the ending .gz if it is not packed."),
        gzip.open(packed) as stream,
    ):
        content = stream.read(MAX_GUNZIPPED_BYTES + 1)
    require(
        len(content) <= MAX_GUNZIPPED_BYTES,
        f"it unpacks to more than {MAX_GUNZIPPED_BYTES / 2**30:g} GiB, which is the limit. Unpack it with gunzip, and "
        "give that file.",
    )
    return decode(content)


def decode(content: bytes) -> str:
    r"""Returns the text without its byte-order mark, and refuses what is binary or would be garbled.

    >>> decode(b"K\xc3\xb6ln"), decode(b"K\xf6ln")
    ('Köln', 'Köln')
    """
    # With no sample of the text to judge, the first encoding that fits every byte wins. Given samples, the library
    # refuses unusual records, and takes some valid UTF-8 for Windows-1252.
    match = charset_normalizer.from_bytes(
        content, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None or "\0" in str(match):
        raise InputError("this is not a text file. Save it as UTF-8.")
    if match.encoding == "cp1252" and _NOT_WESTERN.search(content):
        sound_part = content.decode(errors="replace").partition("\N{REPLACEMENT CHARACTER}")[0]
        line = sound_part.count("\n") + 1
        raise InputError(f"line {line} is not UTF-8. Mend it, or save the whole file as UTF-8.")
    return str(match)
