"""Which characters of a string are random, and the decoys that vary them."""

import re

import numpy as np
import pytest
from scipy import stats

from benchmarks.decoys import base32_keys, cards, hex_keys, object_ids, sequence_numbers, uuids
from jaxpriv.texts.identifiers import LEAST_RANDOM_BITS, describe_identifiers, find_identifiers


def found(text):
    return [each for _, each in find_identifiers(text, 0, len(text))]


def described(texts):
    return list(describe_identifiers(texts).values())


def pattern(identifier):
    return "".join("?" if place in identifier.alphabets else each for place, each in enumerate(identifier.text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sk-live-9f2c41d07b", "sk-live-??????????"),
        ("tok_Zq7Kx2mP9w", "tok_??????????"),
        ("ORD482193", "ORD??????"),
        ("9929 1556 7742 6019", "9929 15?? ???? ????"),
        ("INV-20240315-482193", "INV-20240315-??????"),
        ("8c7e134f-5dfb-43d1-ac4a-3698aa2ca1af", "????????-????-????-????-????????????"),
    ],
)
def test_an_identifier_is_found_whole_and_its_words_and_dates_are_kept(text, expected):
    assert found(f"Grüße, ({text}).") == [text]
    assert pattern(*described([text])) == expected


@pytest.mark.parametrize(
    "text",
    ["48219", "2024-03-15T12:30", "15-03-2024", "20240315123045", "2003-2004", "0.48219307", "25000000", "COVID-19"],
)
def test_short_numbers_dates_fractions_and_round_sums_are_no_identifiers(text):
    assert found(text) == []


def test_decoys_have_the_format_and_are_uniform_within_it():
    (identifier,) = described(["id_9F2C41D0"])
    decoys = identifier.decoys(2000, np.random.default_rng(0))
    assert all(re.fullmatch(r"id_\d[A-F]\d[A-F]\d\d[A-F]\d", decoy) for decoy in decoys)
    for place, size in ((3, 10), (4, 6)):
        _, counts = np.unique([decoy[place] for decoy in decoys], return_counts=True)
        assert (len(counts), stats.chisquare(counts).pvalue > 0.001) == (size, True)


def test_what_the_other_identifiers_explain_is_kept():
    random = np.random.default_rng(0)
    assert all(14 not in each.alphabets for each in described(uuids(50, random)))
    assert all(each.bits < LEAST_RANDOM_BITS for each in described(sequence_numbers(50, random)))
    assert all(pattern(each)[8:18] == each.text[8:18] for each in described(object_ids(50, random)))
    decoys = described(base32_keys(50, random))[0].decoys(100, random)
    assert not set("0189") & set("".join(decoys))


@pytest.mark.parametrize(("kind", "least"), [(hex_keys, 19), (cards, 8)])
def test_random_identifiers_stay_random_among_thousands(kind, least):
    identifiers = described(kind(3000, np.random.default_rng(0)))
    assert np.mean([len(each.alphabets) for each in identifiers]) > least


def test_what_the_record_said_before_is_kept_in_any_case_and_grouping():
    (identifier,) = described(["9F2C41D07B-482193"])
    assert pattern(identifier.after("my key starts 9f 2c 41, I think")) == "9F2C41????-??????"


def test_check_digits_are_cut_off_a_long_identifier():
    (identifier,) = described(["AB-482193071556"])
    assert pattern(identifier.shortened()) == "AB-??????????"
