"""Whatever a file holds, its reader gives a result or an `InputError`. `JAXPRIV_FUZZ_ROUNDS=20000` searches deeper."""

import dataclasses
import io
import json
import os
import random
import re
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from etils import epath
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxpriv import InputError
from jaxpriv.adapters.config import parse_remedies
from jaxpriv.classifiers.entries import parse_comparison, parse_weights_study
from jaxpriv.inputs.config.document import apply_overrides, parse_overrides, read_document
from jaxpriv.inputs.labelled.sources import DataSettings, load_examples
from jaxpriv.inputs.lists import member_mask, read_list
from jaxpriv.inputs.texts.records import read_records
from jaxpriv.inputs.texts.split import split_from_ids
from jaxpriv.language.hf.adapter_config import AdapterConfig, read_adapter_config
from jaxpriv.recovery.config import parse_recovery
from jaxpriv.recovery.pairs import read_pairs
from jaxpriv.storage import npz_bytes
from tests.cases import ROOT

ROUNDS = int(os.environ.get("JAXPRIV_FUZZ_ROUNDS", 60))
SEEDED = settings(max_examples=ROUNDS // 2, derandomize=True, deadline=None, database=None)
SPLINTERS = [
    *(bytes([each]) for each in b"\"',;|\t\r\n []{}:#&*!-.0\\\x00\xff"),
    *b"null true NaN 1e999 -1 \\ud800 \\0 !!bool !!int !!set !!binary &a *a <<: sep= 2024-01-31 [] {} [[]]".split(),
    *(each.encode() for each in ("9" * 400, "9" * 30, "\ufeff", "\u00b2", "\u0663", "\u2028", "1,000")),
]
TURNS = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b", "tool_calls": [{"name": "c"}]}]
RECORDS = [
    {"id": 1, "text": "é a", "group": "g"},
    {"id": 2, "messages": TURNS},
    {"id": 3, "prompt": "a", "completion": "b"},
]
ARRAYS = {"x": np.arange(16.0).reshape(8, 2), "y": np.arange(8) % 2, "ids": np.array(list("abcdefgh"))}
ADAPTER = (ROOT / "tests/hf/fixtures/patterns/adapter_config.json").read_text()
CONFIGS = {
    parse_comparison: "data: {source: a.csv}\nmodel: &m {name: mlp, hidden: [4]}\ncwrf: {rate: 0.1}\ncontrols: true\n"
    "compare:\n  a: {model: *m, defense: {name: dp_sgd, epsilon: 1}}\nlimits: {max_tpr: [5%@1%]}\n",
    parse_weights_study: "model: {name: vit}\ntrain: {epochs: 2}\nweights: {sparsities: [0.5]}\n",
    parse_remedies: "base: b\nlora: {rank: 2}\ntrain: {epochs: 3}\neach_epoch: true\ndata: {fields: {text: a}}\n",
    parse_recovery: "base: b\ndata: {source: invented}\ntemplate: '{key} is'\nanswer_pattern: '\\w+'\nseeds: [1, 2]\n",
}


def examples(path):
    found = load_examples(DataSettings(path.name), path.parent)
    return json.dumps([found.ids.tolist(), found.class_names], ensure_ascii=False).encode()


def members(path):
    return member_mask(read_list(path, "id"), np.arange(9).astype(str))


def records(source):
    return [each.written.encode() for each in read_records(source, "records", {})]


def adapter(path):
    config, module = read_adapter_config(path.parent), "model.layers.0.mlp.down_proj"
    return config.scale(module), config.targets(module), config.trained_tokens(module)


def npy_bytes(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


SAMPLES = {
    "table.csv": (examples, "Title\nid;a;b;label\n" + "".join(f'{n};{n},5;"x y";{n % 2}\n' for n in range(9))),
    "arrays.npz": (examples, npz_bytes(ARRAYS)),
    "members.csv": (members, "id,member\n1,1\n2,0\n"),
    "members.txt": (members, "id\n1\n2\n"),
    "members.json": (members, '{"members": [1, "2"]}'),
    "members.npy": (members, npy_bytes(np.arange(3))),
    "texts.jsonl": (records, "\n".join(map(json.dumps, RECORDS))),
    "texts.csv": (records, 'id,messages\n1,"[{""role"": ""user"", ""content"": ""a, b""}]"\n'),
    "texts.tsv": (records, "prompt\tcompletion\na\tb\nc\td\n"),
    "pairs.csv": (lambda path: read_pairs(path, "data", {}), "key;value\na;b\nc;d\n"),
    "split.json": (lambda path: split_from_ids(RECORDS, path, {}), '{"members": [1], "non_members": [2, 3]}'),
    "adapter_config.json": (adapter, ADAPTER),
    **{
        f"{parse.__name__}.yaml": (lambda path, parse=parse: parse(read_document(path)), text)
        for parse, text in CONFIGS.items()
    },
}


def mutated(content, draw):
    for _ in range(draw.choice([1, 1, 2, 4])):
        # Half of the time a whole word or number goes, which more often leaves the syntax intact.
        words = [each.span() for each in re.finditer(rb"[\w.]+", content)]
        start = draw.randrange(len(content) + 1)
        start, end = draw.choice(words) if words and draw.random() < 0.5 else (start, start + draw.choice([0, 1, 1, 9]))
        new = draw.choice([draw.choice(SPLINTERS)] * 3 + [b"", draw.randbytes(end - start), content[start:end] * 2])
        content = content[:start] + new + content[end:]
    return content


@pytest.mark.parametrize("name", SAMPLES)
def test_mutated_bytes(name, tmp_path):
    (read, sample), path, draw = SAMPLES[name], epath.Path(tmp_path / name), random.Random(0)
    path.write_bytes(sample := sample if isinstance(sample, bytes) else sample.encode())
    assert read(path) is not None
    for _ in range(ROUNDS // (4 if name.endswith(".yaml") else 1)):
        path.write_bytes(mutated(sample, draw))
        with suppress(InputError):
            read(path)


def test_mutated_arrays_under_a_right_checksum(tmp_path):
    path, draw = epath.Path(tmp_path / "a.npz"), random.Random(0)
    kinds = ["U1", "S2", "V4", "M8[D]", "c8", ">f2", "u8", "?", "i1,i1", ">U1"]
    for _ in range(ROUNDS):
        key = draw.choice([*ARRAYS, "groups", "class_names"])
        odd = np.frombuffer(draw.randbytes(128), draw.choice(kinds))[:8]
        odd = draw.choice([odd, odd[:1].reshape(()), odd[:0], odd[:2], odd[:, None], odd[:, None][:, :0]])
        damaged = draw.choice([npy_bytes(odd), mutated(npy_bytes(ARRAYS.get(key, odd)), draw)])
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in ({each: npy_bytes(ARRAYS[each]) for each in ARRAYS} | {key: damaged}).items():
                archive.writestr(f"{name}.npy", content)
        with suppress(InputError):
            examples(path)


def values(keys):
    odd = st.sampled_from([10**400, 1e308, -1, 0, "\ud800", "assistant", "(", "{", "[1]"])
    scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | odd
    return st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=5)


FIELDS = st.sampled_from(
    ["id", "group", "text", "Text", "neighbours", "prompt", "completion", "messages", "tools", "role", "content"]
)


@SEEDED
@given(st.sampled_from(RECORDS), st.dictionaries(FIELDS, values(FIELDS), max_size=2))
def test_any_values_in_a_record(record, changes):
    with suppress(InputError):
        records([record | changes])


OPTIONS = st.sampled_from([*(each.name for each in dataclasses.fields(AdapterConfig)), "init_lora_weights"])


@SEEDED
@given(OPTIONS, values(st.text(max_size=2)))
def test_any_value_of_an_adapters_option(tmp_path_factory, option, value):
    path = tmp_path_factory.getbasetemp() / "adapter_config.json"
    path.write_text(json.dumps(json.loads(ADAPTER) | {option: value}))
    with suppress(InputError):
        adapter(path)


def keys_of(value, prefix=""):
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield from (prefix + key, *keys_of(inner, f"{prefix}{key}."))


@pytest.mark.parametrize("parse", CONFIGS)
def test_any_override(parse, tmp_path):
    (tmp_path / "a.yaml").write_text(CONFIGS[parse])
    document, draw = read_document(epath.Path(tmp_path / "a.yaml")), random.Random(0)
    parsed = parse(document)
    config = parsed if parse is parse_recovery else parsed[0].config if parse is parse_remedies else parsed[0]
    keys = [key.removeprefix("regap.") for key in (*keys_of(dataclasses.asdict(config)), *keys_of(document))]
    texts = [each.decode(errors="replace") for each in SPLINTERS] + [".nan", ".inf", "1.0e+300", "'{'", "'('", "auto"]
    for _ in range(ROUNDS // 4):
        text = draw.choice(["{}", "{}", "[{}]", "{{a: {}}}"]).format(draw.choice(texts))
        with suppress(InputError):
            parse(apply_overrides(document, parse_overrides([f"{draw.choice(keys)}={text}"])))
