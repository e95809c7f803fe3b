"""The library must never judge a text by what it says: records may hold anything."""

import codecs

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from jaxpriv import InputError
from jaxpriv.inputs.decoding import decode

UNICODE = {
    "UTF-8": str.encode,
    "UTF-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16, little-endian": lambda text: codecs.BOM_UTF16_LE + text.encode("utf-16-le"),
    "UTF-16, big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
}


@pytest.mark.parametrize("form", UNICODE)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
@example("\x80")
@example("\x1b[0m\x01\x7f" * 1000)
@example('<meta charset="cp1252"> Köln')
@example("1,\N{MINUS SIGN}1.25")
def test_any_text_in_unicode_comes_back(form, text):
    assert decode(UNICODE[form](text)) == text


@given(st.lists(st.sampled_from(["Köln", "é", "€5", "“so”", "\x1b", "plain"]), min_size=1).map(" ".join))
def test_western_text_in_windows_1252_comes_back(text):
    assert decode(text.encode("cp1252")) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_one_accent_at_the_end_of_a_large_file_decides(encoding):
    text = "plain words\n" * 900_000 + "Köln"  # The library decodes lazily above 10 MB.
    assert decode(text.encode(encoding)) == text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Köln".encode("utf-32"), "not a text file"),
        ("Köln".encode("utf-16-le"), "not a text file"),
        ("Köln".encode("utf-16")[:-1], "not a text file"),
        (b"a\x81b", "not a text file"),
        ("乡乢".encode("utf-16")[:-1], "line 1 is not UTF-8"),
        ("Петров".encode("cp1251"), "line 1 is not UTF-8"),
        pytest.param(("Köln\n" * 5000).encode() + b"K\xf6ln", "line 5001 is not UTF-8", id="one stray byte"),
    ],
)
def test_what_would_be_garbled_is_refused(content, message):
    with pytest.raises(InputError, match=message):
        decode(content)
