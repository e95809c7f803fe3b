import numpy as np
import pytest

from jaxpriv import InputError
from jaxpriv.inputs.texts.split import split_from_files, split_from_ids
from jaxpriv.texts.repeats import near_copies
from tests.language import made_up_texts


def test_ids_are_kept_unless_absent_or_used_by_both_files():
    def ids(members, non_members):
        return split_from_files(members, non_members, {}).ids.tolist()

    assert ids([{"id": "x", "text": "a"}], [{"id": "y", "text": "b"}]) == ["x", "y"]
    assert ids([{"id": 5, "text": "a"}], [{"id": 5, "text": "b"}]) == ["member-5", "non-member-5"]
    assert ids(["a", "b"], ["c"]) == ["member-0", "member-1", "non-member-0"]


def test_a_split_lists_record_numbers_from_zero():
    split = split_from_ids(["a", "b", "c", "d"], {"Members": [3, "0"], "non-members": [1.0]}, {})
    assert [record.written for record in split.records] == ["d", "a", "b"]
    assert (split.ids.tolist(), split.member.tolist()) == (["3", "0", "1"], [True, True, False])


def test_copies_and_people_are_resampled_together():
    members = [{"text": "a", "group": "x"}, {"text": "b", "group": "x"}, {"text": "B ", "group": "y"}, {"text": "c"}]
    split = split_from_files(members, ["d", "d"], {})
    assert (split.groups.tolist(), split.copies) == ([0, 0, 0, 1, 2, 2], 2)


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ({"members": ["t1"], "non_members": ["t2"]}, "t2 = t1"),
        ({"members": ["t1"], "non_members": ["t3"]}, "groups have both members and non-members: ann"),
        ({"members": ["t1"], "non_members": ["t1"]}, "both members and non-members: t1"),
        ({"members": [0]}, r"not in the data \(0\)"),
        ({"members": ["Top secret"]}, r"not in the data \(a text\)"),
        ({"train": ["t1"]}, "lists no members"),
        ({"members": ["t1"], "nonmembers": ["t3"]}, "Name it 'non_members'"),
    ],
)
def test_a_split_that_would_hide_a_leak_is_refused(split, message):
    records = [{"id": "t1", "text": "Top  secret", "group": "ann"}, {"id": "t2", "text": "top SECRET\n"}]
    with pytest.raises(InputError, match=message) as error:
        split_from_ids([*records, {"id": "t3", "text": "other", "group": "ann"}], split, {})
    assert "secret" not in str(error.value).lower()


@pytest.mark.parametrize("boilerplate", ["", "You are a patient and helpful assistant of a small shop. Be brief. " * 3])
def test_near_copies_are_found_and_boilerplate_is_not_one(boilerplate):
    texts = made_up_texts(400)
    texts[300], texts[5] = texts[7] + " thanks", "这是一条关于包裹延误的投诉记录请尽快处理谢谢"
    texts[301] = texts[5] + "了"
    near = near_copies([boilerplate + text for text in texts], np.arange(400) < 200)
    assert np.flatnonzero(near).tolist() == [5, 7, 300, 301]


def test_overlapping_chunks_on_both_sides_are_near_copies():
    words = " ".join(made_up_texts(300)).split()
    chunks = [" ".join(words[start : start + 100]) for start in range(0, 1050, 50)]
    member = np.arange(21) % 2 == 0
    assert near_copies(chunks, member).tolist() == (~member).tolist()


def test_a_chat_on_both_sides_is_found_whatever_its_timestamps():
    members, others = ([{"messages": [{"role": "user", "content": "a", "time": time}]}] for time in (1, 2))
    with pytest.raises(InputError, match="have a member's text"):
        split_from_files(members, others, {})


def test_records_in_memory_must_be_a_list():
    assert len(split_from_files(np.array(["a", "b"]), None, {}).records) == 2
    with pytest.raises(InputError, match="members: it is a dict"):
        split_from_files({"text": ["a", "b"]}, None, {})
