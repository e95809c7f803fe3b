import csv
import gzip
import io
import json

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from jaxpriv import InputError
from jaxpriv.inputs.texts.records import Chat, Instruction, Prompt, Record, Text, parse_fields, read_records
from jaxpriv.inputs.texts.token_ids import TokenIds

TEXTS = [" lead, and trail; ", '"Quoted" start | café', "tab\there\u2028and ✓", "007", "NA"]
TURNS = [{"role": "user", "content": "a, b"}, {"role": "assistant", "content": 'c\n"d"'}]
SHAREGPT = [{"from": "human", "value": "a, b"}, {"from": "gpt", "value": 'c\n"d"'}]
CALLS = [{"role": "assistant", "content": "", "tool_calls": [{"arguments": {key: "a"}}]} for key in ("city", "day")]
LAYOUTS = [
    *(({"text": text}, Text(text)) for text in TEXTS[:2]),
    ({"prompt": "Q: ", "completion": " two\nlines"}, Prompt("Q: ", " two\nlines")),
    ({"instruction": "Add.", "input": "", "output": "3"}, Instruction("Add.", "", "3")),
    ({"messages": TURNS}, Chat(tuple(TURNS))),
    ({"prompt": TURNS[:1], "completion": TURNS[1:]}, Chat(tuple(TURNS))),
    ({"conversations": SHAREGPT}, Chat(tuple(TURNS))),
    ({"input_ids": [5, 6, 7], "labels": [-100, 6, 7]}, TokenIds((5, 6, 7), (False, True, True))),
    ({"messages": CALLS}, Chat(tuple(CALLS))),
]


def table(rows, separator=",", above="", header=None):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator)
    writer.writerow(header or rows[0])
    writer.writerows([json.dumps(cell) if isinstance(cell, list) else cell for cell in row.values()] for row in rows)
    return above + text.getvalue()


def lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


FORMS = {
    "lines.jsonl": lambda rows: lines(rows).encode(),
    "lines.json": lambda rows: lines(rows).encode(),
    "windows.JSONL": lambda rows: ("\n" + lines(rows).replace("\n", "\r\n \r\n")).encode("utf-8-sig"),
    "array.json": lambda rows: json.dumps(rows, indent=1).encode("utf-16"),
    "joined.jsonl": lambda rows: b"".join(lines([row]).encode("utf-8-sig") for row in rows),
    "joined.csv": lambda rows: b"".join(table([row]).encode("utf-8-sig") for row in rows),
    "commas.csv": lambda rows: table(rows).encode(),
    "excel.csv": lambda rows: table(rows, ";", "sep=;\r\nTickets, May;;\r\n;;\r\n").encode("utf-8-sig"),
    "shouted.csv": lambda rows: (table(rows, header=[f" {key.upper()} " for key in rows[0]]) + ",,\r\n\r\n").encode(),
    "packed.jsonl.gz": lambda rows: b"".join(gzip.compress(lines([row]).encode()) for row in rows),
    "packed.CSV.GZ": lambda rows: gzip.compress(table(rows).encode("utf-16")),
    "tabs.tsv": lambda rows: table(rows, "\t").encode("utf-16"),
}


def read(folder, name, content, *fields):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_records(folder / name, "records", parse_fields(fields))


@pytest.mark.parametrize("form", [*FORMS, "columns.parquet"])
@pytest.mark.parametrize(("fields", "content"), LAYOUTS)
def test_each_layout_reads_the_same_from_each_form(form, fields, content, tmp_path):
    rows = [{"id": 7, **fields, "group": "ann", "label": 1}, {"id": 8, **fields, "group": "bo", "label": 2}]
    buffer = io.BytesIO()
    parquet.write_table(pa.Table.from_pylist(rows), buffer)
    found = read(tmp_path, form, FORMS[form](rows) if form in FORMS else buffer.getvalue())
    assert found == [Record("7", "ann", content), Record("8", "bo", content)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lines.txt", "\ufeff" + "\r\n \r\n".join(TEXTS)),
        ("strings.json", json.dumps(TEXTS)),
        *(
            (f"one.{ending}", table([{"text": each} for each in TEXTS], mark))
            for ending, mark in [("csv", ","), ("csv", ";"), ("tsv", "\t")]
        ),
    ],
)
def test_bare_texts_keep_every_character(name, content, tmp_path):
    assert [record.content.text for record in read(tmp_path, name, content)] == TEXTS


@given(
    st.lists(st.text(' ,;|\t"\na✓', max_size=12).map("x{}".format), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.booleans(),
)
def test_any_text_survives_a_table(tmp_path_factory, texts, separator, alone):
    rows = [{"text": text} | ({} if alone else {"label": 1}) for text in texts]
    found = read(tmp_path_factory.mktemp("table"), "any.csv", table(rows, separator))
    assert [record.content.text for record in found] == texts


def test_spaces_after_separators_go_only_if_the_header_has_them(tmp_path):
    rows = '1, "a, b"\n2, c\n'
    assert [each.written for each in read(tmp_path, "typed.csv", "id, text\n" + rows)] == ["a, b", "c"]
    assert [each.written for each in read(tmp_path, "saved.csv", "id,text\n2, c\n")] == [" c"]


def test_invisible_differences_make_no_new_person():
    rows = [{"text": "a", "group": name} for name in ("Zo\u00e9 L", "Zoe\u0301\u00a0L")]
    assert {each.group for each in read_records(rows, "records", {})} == {"Zo\u00e9 L"}


def test_tabs_without_quoting_and_very_long_cells_are_read(tmp_path):
    found = read(tmp_path, "raw.tsv", 'text\tlabel\n"Hi" she said\t1\n' + "a" * 200_000 + "\t2\n")
    assert [record.content.text[:13] for record in found] == ['"Hi" she said', "a" * 13]


@pytest.mark.parametrize(
    ("row", "fields", "record"),
    [
        ({"Body Text": "a", "who": 3.0}, ["body text", "group=who"], Record(None, "3", Text("a"))),
        ({"q": "a", "text": "b"}, ["prompt=q", "completion=text"], Record(None, None, Prompt("a", "b"))),
        ({"instruction": "a", "output": "b", "text": "c"}, ["text=text"], Record(None, None, Text("c"))),
        ({"instruction": "a", "input": float("nan"), "output": "b"}, [], Record(None, None, Instruction("a", "", "b"))),
        ({"text": "Q: a, A: b c", "response": "b c"}, [], Record(None, None, Text("Q: a, A: b c"))),
        (
            {"prompt": "a, b", "messages": [{"role": "User", "content": [{"type": "text", "text": "a, b"}]}, TURNS[1]]},
            [],
            Record(None, None, Chat(tuple(TURNS))),
        ),
    ],
)
def test_fields_are_picked(row, fields, record, tmp_path):
    assert read(tmp_path, "a.jsonl", lines([row]), *fields) == [record]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"body": "secret", "label": 1}', r"line 1: its fields \(body, label\).*--field text=NAME"),
        ("a.csv", "body;label\nsecret;1\n", r"its fields \(body, label\).*--field text=NAME"),
        ("a.csv", "the secret of a record that is too long to be a name,1\n", "it has no header"),
        (
            "a.jsonl",
            '{"text": "secret", "prompt": "a", "completion": "b"}',
            "--field text=text or --field prompt=prompt",
        ),
        ("a.jsonl", '{"text": "a"}\n\n{"text": "secret', "line 3, column 10: this is not JSON"),
        ("a.jsonl", '{"text": "secret" "b"}\n{"text": "a"}', "line 1, column 19: this is not JSON"),
        ("a.jsonl", '{"text": "a"}\n{"text": null}', "line 2: 'text' is null"),
        ("a.jsonl", '{"text": ["secret"]}', "'text' must be text"),
        ("a.jsonl", r'{"text": "secret \ud83d"}', "surrogate"),
        ("a.jsonl", '{"messages": [{"from": "human", "text": "secret"}]}', "'role' and 'content'"),
        ("a.jsonl", '{"id": 1, "text": "a"}\n{"id": "1", "text": "b"}', "line 1 and line 2 share the id '1'"),
        ("a.jsonl", '{"id": 1, "text": "a"}\n{"text": "b"}', "line 2: it has no id"),
        ("a.jsonl", '{"text": "a", "completion": "the secret"}', "'completion' would go unaudited"),
        ("a.jsonl", '{"messages": [{"role": "user", "text": "secret"}]}', "has the fields role, text"),
        ("a.jsonl", '{"messages": [{"role": "gpt", "content": "secret"}]}', "its roles are gpt"),
        ("a.json", '{"Is it a secret?": "Yes."}', "no known layout"),
        ("a.csv", "A secret,078-05\n", "it has no header"),
        ("a.csv", "id,question,reply\n1,secret,a\n2,what type,text\n3,b,c\n", r"its fields \(id, question, reply\)"),
        ("a.txt", "Müller\nsecret Köln".encode()[:-3], "line 2 is not UTF-8"),
        ("a.txt", "secret Петров".encode("cp1251"), "line 1 is not UTF-8"),
        ("a.jsonl", '{"text": "secret", "Text": "b"}', "two of its fields are named 'text'"),
        ("a.jsonl", '{"messages": [{"What is the secret?": "b"}]}', "has the fields ..."),
        ("a.jsonl", r'{"messages": [{"role": "assistant", "tool_calls": ["secret \ud83d"]}]}', "surrogate"),
        ("a.jsonl", "\n", "no records"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.csv", "text,label\na,1\nsecret, with a comma,2\n", "line 3 has 3 cells"),
        ("a.csv", 'text,label\n"secret,1\nb,2\n', "line 2 has a stray or unclosed quote"),
        ("a.txt", '{"text": "secret"}\n', r"ending \.jsonl"),
        ("a.txt", "id\ttext\n1\tsecret\n", r"ending \.tsv"),
        ("a.parquet", "secret", "not a Parquet file"),
        ("a.jsonl.gz", '{"text": "secret"}', "gzip cannot unpack it.*drop the ending"),
        ("a.jsonl.gz", gzip.compress(b'{"text": "secret"}', mtime=0)[:-9], "gzip cannot unpack it"),
        ("a.gz", gzip.compress(b"secret", mtime=0), r"\.jsonl, .*which \.gz may follow"),
        ("a.jsonl", '{"input_ids": [1, 2], "labels": [2, -100]}', "unshifted"),
        ("a.jsonl", '{"input_ids": [1, 2], "labels": [1]}', "has 1 numbers for 2 tokens"),
        ("a.jsonl", '{"input_ids": [[1, 2]]}', "a flat list of whole numbers"),
        ("a.jsonl", '{"input_ids": [1, -2]}', "no token"),
        ("a.jsonl", '{"input_ids": [1, 2], "seq_lengths": [1, 1]}', "from before packing"),
        ("a.jsonl", '{"input_ids": [1, 2, 3], "position_ids": [0, 1, 0]}', "from before packing"),
        ("a.jsonl", '{"input_ids": [1, 2, 3], "attention_mask": [1, 1, 2]}', "from before packing"),
        ("a.jsonl", '{"prompt": "a", "chosen": "secret", "rejected": null}', "'rejected' is null"),
        ("a.jsonl", '{"conversations": [], "chosen": "secret", "rejected": null}', "'rejected' is null"),
        ("a.pkl", "secret", r"Name it with one of \.jsonl"),
    ],
)
def test_a_bad_file_is_named_with_its_place_and_without_its_text(name, content, message, tmp_path):
    with pytest.raises(InputError, match=f"{name}: .*{message}") as error:
        read(tmp_path, name, content)
    assert "secret" not in str(error.value)


def test_a_record_keeps_its_file_and_first_line(tmp_path):
    path = tmp_path / "notes.csv"
    path.write_text('text\n"two\nlines"\n\nthe last\n')
    records = read_records(path, "members", {})
    assert [record.origin for record in records] == [(str(path), "line 2"), (str(path), "line 5")]
    assert records == read_records(["two\nlines", "the last"], "members", {})


def test_subgroups_are_spelt_one_way_and_change_nothing_else_of_a_record():
    rows = [{"text": "a", "Ward": " East  Wing", "smoker": True}, {"text": "b", "ward": 7.0, "smoker": None}]
    named = read_records(rows, "members", parse_fields(["subgroup=Ward", "subgroup=smoker,ward"]))
    assert [record.subgroups for record in named] == [("ward=east wing", "smoker=true"), ("ward=7", "smoker=")]
    plain = read_records(rows, "members", {})
    assert [(record, record.other_fields) for record in named] == [(record, record.other_fields) for record in plain]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": "a", "wards": 1}, "item 0: it has no field 'ward'. Did you mean 'wards'"),
        ({"text": "a", "ward": [1]}, "'ward' holds a list"),
        ("a", "bare text"),
    ],
)
def test_a_record_without_its_subgroup_is_refused(row, message):
    with pytest.raises(InputError, match=message):
        read_records([row], "members", parse_fields("subgroup=ward"))
