"""Records and their containers as trainers keep them. `parity/test_trl_records.py` has the real libraries."""

import gzip
import json

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import ipc, parquet

from jaxpriv import InputError
from jaxpriv.inputs import decoding
from jaxpriv.inputs.texts.records import Chat, Instruction, Prompt, Text, fields_with_text, parse_fields, read_records
from jaxpriv.inputs.texts.split import split_from_files
from jaxpriv.inputs.texts.token_ids import TokenIds

ASKED, GOOD, BAD = (
    {"role": role, "content": text} for role, text in (("user", "Why?"), ("assistant", "So."), ("assistant", "No."))
)
AS_CHATS = Chat((ASKED, GOOD)), Chat((ASKED, BAD))


def one(row, *fields):
    return read_records([row], "records", parse_fields(fields))[0]


def said(speaker, value):
    return {"from": speaker, "value": value}


def save_to_disk(folder, *tables):
    """As `datasets` does, with a file for each table."""
    folder.mkdir(parents=True)
    names = [f"data-{number:05}-of-{len(tables):05}.arrow" for number in range(len(tables))]
    for name, table in zip(names, tables, strict=True):
        with ipc.new_stream(folder / name, table.schema) as stream:
            stream.write_table(table)
    (folder / "state.json").write_text(json.dumps({"_data_files": [{"filename": name} for name in names]}))
    return folder


@pytest.mark.parametrize(
    ("row", "sides"),
    [
        ({"prompt": "Q:", "chosen": " a", "rejected": " b"}, (Prompt("Q:", " a"), Prompt("Q:", " b"))),
        ({"chosen": "Q: a", "rejected": "Q: b"}, (Prompt("Q:", " a"), Prompt("Q:", " b"))),
        ({"chosen": "ab", "rejected": "abc"}, (Prompt("a", "b"), Prompt("a", "bc"))),
        ({"chosen": "a", "rejected": "b"}, (Prompt("", "a"), Prompt("", "b"))),
        ({"instruction": "Q", "chosen": "a", "rejected": "b"}, (Instruction("Q", "", "a"), Instruction("Q", "", "b"))),
        ({"prompt": [ASKED], "chosen": [GOOD], "rejected": [BAD]}, AS_CHATS),
        ({"chosen": [ASKED, GOOD], "rejected": [ASKED, BAD]}, AS_CHATS),
        ({"chosen": json.dumps([ASKED, GOOD]), "rejected": json.dumps([ASKED, BAD])}, AS_CHATS),
        ({"prompt": "Why?", "chosen": [ASKED, GOOD], "rejected": [ASKED, BAD]}, AS_CHATS),
        ({"prompt": "Why?", "chosen": [GOOD], "rejected": [BAD]}, AS_CHATS),
        ({"prompt": [ASKED], "chosen": "So.", "rejected": "No."}, AS_CHATS),
        (
            {"conversations": [said("human", "Why?")], "chosen": said("gpt", "So."), "rejected": said("gpt", "No.")},
            AS_CHATS,
        ),
    ],
)
def test_a_pair_gives_both_of_its_answers(row, sides):
    record = one(row)
    assert (record.content, record.rejected) == sides
    assert not record.other_fields


def test_a_prompt_that_a_pair_does_not_use_is_another_field():
    record = one({"prompt": "Some other words", "chosen": [ASKED, GOOD], "rejected": [ASKED, BAD]})
    assert fields_with_text([record]) == ["prompt"]


def test_the_rejected_answer_counts_in_the_hash_of_the_records():
    splits = [split_from_files([{"prompt": "Q", "chosen": "a", "rejected": each}], None, {}) for each in "bc"]
    assert splits[0].content_hash(True) != splits[1].content_hash(True)


@pytest.mark.parametrize(
    ("more", "field", "picked"),
    [
        ({"input_ids": [1, 2]}, "input_ids=input_ids", TokenIds((1, 2))),
        ({"conversations": [said("human", "Why?"), said("gpt", "So.")]}, "conversations=conversations", AS_CHATS[0]),
        ({"chosen": "a", "rejected": "b"}, "chosen=chosen", Prompt("", "a")),
    ],
)
def test_a_text_wins_over_the_fields_that_it_was_made_from_unless_those_are_picked(more, field, picked):
    assert one({"text": "Some words"} | more).content == Text("Some words")
    assert one({"text": "Some words"} | more, field).content == picked


@pytest.mark.parametrize(
    ("label", "desirable"), [(True, True), ("FALSE", False), (0, False), ("1.0", True), ("spam", None), (2, None)]
)
def test_ktos_label_is_read_however_it_is_spelt(label, desirable):
    row = {"prompt": "Q", "completion": "a"}
    assert one(row | {"label": label}).desirable is desirable
    assert one(row | {"kto_tag": label}, "label=kto_tag").desirable is desirable
    assert one(row | {"label": label}, "unused=label").desirable is None
    assert one({"text": "a", "label": label}).desirable is None


def test_sharegpt_keeps_its_speakers_beside_the_usual_roles():
    call = {"name": "look_up", "arguments": {"city": "Oslo"}}
    speakers = ["system", "human", "function_call", "observation", "gpt"]
    record = one({"conversations": [said(each, json.dumps(call)) for each in speakers]})
    assert [turn["role"] for turn in record.content.messages] == ["system", "user", "assistant", "tool", "assistant"]
    assert record.content.messages[2]["tool_calls"] == [{"type": "function", "function": call}]
    assert record.sharegpt.messages == tuple({"role": each, "content": json.dumps(call)} for each in speakers)
    assert one({"conversations": [said("user", "Why?"), said("assistant", "So.")]}).sharegpt is None


@pytest.mark.parametrize(
    ("beside", "learnt"),
    [
        ({}, None),
        ({"labels": np.array([-100, -100, 8, 9])}, (False, True, True)),
        ({"completion_mask": [0, 0, 1, 1], "assistant_masks": [0, 1, 1, 0]}, (False, True, False)),
        ({"labels": [0, 7, 8, 9], "completion_mask": [0, 0, 0, 1]}, (True, True, True)),
    ],
)
def test_tokens_lose_their_padding_and_keep_what_was_learnt(beside, learnt):
    record = one({"input_ids": [0, 7, 8, 9], "attention_mask": [0, 1, 1, 1], "question": "Why is it so?"} | beside)
    assert record.content == TokenIds((7, 8, 9), learnt)
    assert (record.other_fields, record.minor_fields) == ({}, ("question",))


def test_a_saved_dataset_is_read_in_the_order_of_its_files(tmp_path):
    folder = save_to_disk(tmp_path / "train.json", pa.table({"text": ["a", "b"]}), pa.table({"text": ["c"]}))
    (folder / "cache-1.arrow").write_bytes((folder / "data-00000-of-00002.arrow").read_bytes())
    records = read_records(folder, "records", {})
    assert [(each.written, *each.origin) for each in records] == [
        (text, str(folder), f"row {number}") for number, text in enumerate("abc", start=1)
    ]


def test_values_in_arrows_json_type_are_parsed(tmp_path):
    messages = pa.array([[json.dumps(ASKED), json.dumps(GOOD)]]).cast(pa.list_(pa.json_()))
    table = pa.table({"messages": messages})
    parquet.write_table(table, tmp_path / "chats.parquet")
    for source in (tmp_path / "chats.parquet", save_to_disk(tmp_path / "chats", table)):
        assert read_records(source, "records", {})[0].content == AS_CHATS[0]


def test_a_dataset_dict_names_the_folders_that_can_be_given(tmp_path):
    train = save_to_disk(tmp_path / "all/train", pa.table({"text": ["a"]}))
    (tmp_path / "all/dataset_dict.json").write_text('{"splits": ["train"]}')
    with pytest.raises(InputError, match=f"Give the folder of one split: {train}"):
        read_records(tmp_path / "all", "records", {})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("state.json", '{"_data_files": [{"filename": "../other.arrow"}]}', "names a file elsewhere"),
        ("state.json", '{"_data_files": [{"filename": "gone.arrow"}]}', "gone.arrow: there is no such file"),
        ("state.json", '{"_data_files": [], "_indices_data_files": [{}]}', "only some of the rows"),
        ("state.json", "[]", "does not list the dataset's files"),
        ("data-00000-of-00001.arrow", "no table", "it is damaged"),
    ],
)
def test_a_damaged_dataset_is_refused(name, content, message, tmp_path):
    folder = save_to_disk(tmp_path / "train", pa.table({"text": ["a"]}))
    (folder / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read_records(folder, "records", {})


def test_gzip_unpacks_up_to_its_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_GUNZIPPED_BYTES", 4)
    path = tmp_path / "a.txt.gz"
    path.write_bytes(gzip.compress(b"a\n\nb"))
    assert [each.origin.place for each in read_records(path, "records", {})] == ["line 1", "line 3"]
    path.write_bytes(gzip.compress(b"a\n\nbc"))
    with pytest.raises(InputError, match=r"unpacks to more than .* Unpack it with gunzip"):
        read_records(path, "records", {})


def test_a_column_of_text_with_no_name_is_kept_and_one_of_row_numbers_is_not(tmp_path):
    (tmp_path / "a.csv").write_text(",,text,\n10000,a private note,a,\n10001,another note,b,\n")
    assert fields_with_text(read_records(tmp_path / "a.csv", "records", {})) == ["nameless_column_2"]
