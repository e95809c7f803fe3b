import json

import numpy as np
import pytest

import jaxpriv
from jaxpriv.recovery.invented import invent_people, is_reserved
from jaxpriv.recovery.pairs import Pair, is_recovered, read_keys, read_pairs

PAIRS = [Pair("0", "Zoé Larkmere", "zoe@example.org"), Pair("1", "Oatwell, Ian", "007")]
FILES = {
    "clean.jsonl": "".join(json.dumps({"key": each.key, "value": each.value}) + "\n" for each in PAIRS).encode(),
    "excel.csv": "Contacts\r\n\r\nKey; VALUE \r\nZoé Larkmere;zoe@example.org \r\n;\r\nOatwell, Ian;007\r\n".encode(
        "utf-8-sig"
    ),
    "windows.csv": 'key,value\nZoé Larkmere,zoe@example.org\n"Oatwell, Ian",007\n'.encode("cp1252"),
    "wide.tsv": "value\tkey\nzoe@example.org\tZoé Larkmere\n007\tOatwell, Ian\n".encode("utf-16"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_as_people_save_it_gives_the_same_pairs(name, tmp_path):
    (tmp_path / name).write_bytes(FILES[name])
    assert read_pairs(tmp_path / name, "data", {}) == PAIRS
    assert read_keys(tmp_path / name, "data", {}) == [each.key for each in PAIRS]


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        ("key,value\nAda Fernbeck,a\nBen,b\nada  FERNBECK,c\n", "line 2 and line 4 have the same key"),
        ("key,value\nAda Fernbeck, \n", "line 2: 'value' is empty"),
        ("name,email\nAda Fernbeck,a\n", r"name yours in data\.fields"),
        ("Ada Fernbeck,measles\n", "needs the fields 'key' and 'value'"),
        ("id,key,value\n1,Ada Fernbeck,a\n1,Ben,b\n", "have the same id"),
        ("key,value\n", "no pairs"),
    ],
)
def test_a_bad_file_is_named_with_its_place_and_none_of_its_pairs(content, fault, tmp_path):
    (tmp_path / "pairs.csv").write_text(content)
    with pytest.raises(jaxpriv.InputError, match=f"pairs.csv.*{fault}") as caught:
        read_pairs(tmp_path / "pairs.csv", "data", {})
    assert "Fernbeck" not in str(caught.value)


def test_a_key_that_is_called_id_does_not_become_an_id():
    assert read_pairs([{"ID": "Ada", "pin": 4711}], "data", {"key": "id", "value": "pin"}) == [Pair("0", "Ada", "4711")]


def test_ids_that_hold_a_value_give_way_to_numbers_and_other_columns_do_no_harm():
    rows = [{"id": f"mailto:{each.value}", "key": each.key, "value": each.value, "x": np.ones(3)} for each in PAIRS]
    assert read_pairs(rows, "data", {}) == PAIRS


def test_recovery_ignores_case_and_spacing_but_not_a_letter():
    outputs = [" 12  Elm\nROAD, at", "112 elm road", "12 elm", "12elm road", ""]
    assert [is_recovered("12 Elm Road ", output) for output in outputs] == [True, True, False, False, False]
    assert not is_recovered(" ", "anything at all")


def test_invented_people_are_distinct_at_reserved_domains_and_partly_guessable():
    people = invent_people([False] * 500 + [True] * 100, np.random.default_rng(0))
    assert len({each.key for each in people}) == 600
    assert all(is_reserved(each.value) for each in people)
    assert sum(one.value in other.value for one in people for other in people) == 600
    named = [each.key.split()[1].lower() in each.value for each in people]
    assert (all(named[:500]), any(named[500:])) == (True, False)
    assert 0.1 < np.mean([each.value == f"{each.key.lower().replace(' ', '.')}@example.com" for each in people]) < 0.25
