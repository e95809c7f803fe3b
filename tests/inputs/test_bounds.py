"""Each limit of `docs/inputs.md`: what lies just within it opens, and what lies beyond is refused."""

import io
import json
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
from etils import epath
from numpy.lib import format as npy

from jaxpriv import InputError
from jaxpriv.inputs.arrays import as_names, open_npz, read_npy
from jaxpriv.inputs.config.document import parse_overrides
from jaxpriv.inputs.config.yaml_text import parse_yaml
from jaxpriv.inputs.json_values import parse_json
from jaxpriv.inputs.texts.records import read_records

TURN = {"role": "user", "content": "a"}


@pytest.mark.parametrize(
    ("record", "limit"),
    [
        (lambda size: {"text": "a" * size}, 10_000_000),
        (lambda size: {"prompt": "a" * (size - 9), "completion": "a" * 9}, 10_000_000),
        (lambda size: {"id": "a" * size, "text": "a"}, 1_000),
        (lambda size: {"messages": [TURN] * size}, 5_000),
    ],
)
def test_a_records_length(record, limit):
    assert len(read_records([record(limit)], "data", {})) == 1
    with pytest.raises(InputError, match=f"item 0: .* has {limit + 1:,} .*the limit is {limit:,}"):
        read_records([record(limit + 1)], "data", {})


def test_a_cells_length(tmp_path):
    (tmp_path / "a.csv").write_text("text\n" + "a" * 10_000_001)
    with pytest.raises(InputError, match="line 2 has a cell beyond the limit of 10,000,000"):
        read_records(tmp_path / "a.csv", "data", {})


@pytest.mark.parametrize("parse", [parse_json, parse_yaml])
def test_nesting(parse):
    within = "[" * 100 + "1" + "]" * 100
    assert parse(within) == json.loads(within)
    for depth in (101, 1200):
        with pytest.raises(InputError, match=r"line 1: .*nested too deeply"):
            parse("[" * depth + "]" * depth)


def test_nesting_in_memory_and_in_a_dotted_key():
    (circle := []).append(circle)
    with pytest.raises(InputError, match="nested too deeply"):
        read_records([{"messages": [TURN | {"tool_calls": circle}]}], "data", {})
    with pytest.raises(InputError, match="nested too deeply"):
        parse_overrides(["a." * 2000 + "a=1"])


def chain(form, links):
    return "a0: &a0 {k: v}\n" + "".join(f"a{n + 1}: &a{n + 1} {form.replace('*', f'*a{n}')}\n" for n in range(links))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param(chain("[*, *, *]", 40), "aliases written out", id="lists"),
        pytest.param(chain("{<<: [*, *, *]}", 40), "aliases written out", id="merges"),
        pytest.param(chain("[*]", 101), "nested too deeply", id="depth"),
        pytest.param("a: &a [*a]", "lies within what it names", id="circle"),
        pytest.param("#" * 1_000_001, "the limit is 1,000,000", id="size"),
    ],
)
def test_aliases(text, message):
    with pytest.raises(InputError, match=message):
        parse_yaml(text)


def test_a_section_may_be_shared_and_overridden_many_times():
    text = "deep: {a: &a {x: 1, y: 1}, b: &b {<<: *a, y: 2}}\n" + "".join(f"e{n}: {{<<: *b}}\n" for n in range(200))
    assert parse_yaml(text)["e199"] == {"x": 1, "y": 2}


def header(shape, dtype="<f4"):
    npy.write_array_header_1_0(buffer := io.BytesIO(), {"descr": dtype, "fortran_order": False, "shape": shape})
    return buffer.getvalue()


def archive(folder, content, method=zipfile.ZIP_DEFLATED, **claims):
    """`claims` go into the table of contents, so that no large file need be written."""
    with zipfile.ZipFile(folder / "a.npz", "w", method) as file:
        file.writestr("x.npy", content)
        for name, value in claims.items():
            setattr(file.getinfo("x.npy"), name, value)
    return open_npz(epath.Path(folder / "a.npz"))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (header((2**30,)), {"file_size": 2**32 + 128}, "Above 1 GiB the limit is 800 times"),
        (header((10**6, 10**6)), {}, "do not fit the shape"),
        (header((1,)) + bytes(8), {}, "do not fit the shape"),
        (header((-1, -1)) + bytes(4), {}, "do not fit the shape"),
        (header((10**15, 0)), {}, "more than this machine's memory"),
        (header((1,)).replace(b"}", b"(") + bytes(4), {}, "is damaged"),
        (header((1,)) + bytes(4), {"CRC": 1}, "is damaged"),
        (header((1,)) + bytes(4), {"method": zipfile.ZIP_BZIP2}, "a way that NumPy does not use"),
    ],
    ids=["packed", "short", "long", "negative", "hollow", "header", "checksum", "method"],
)
def test_an_array_is_refused_before_it_is_unpacked(content, options, message, tmp_path):
    with archive(tmp_path, content, **options) as arrays, pytest.raises(InputError, match=f"'x' .*{message}"):
        arrays.read("x")


def test_an_npy_file_that_claims_too_much_is_refused(tmp_path):
    (tmp_path / "a.npy").write_bytes(header((10**12,)))
    with pytest.raises(InputError, match="do not fit the shape"):
        read_npy(epath.Path(tmp_path / "a.npy"))


def test_an_array_larger_than_memory_is_still_read_by_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=1000))
    np.savez_compressed(tmp_path / "a.npz", x=(x := np.arange(2560.0).reshape(256, 10)))
    with open_npz(epath.Path(tmp_path / "a.npz")) as arrays:
        np.testing.assert_array_equal(list(arrays.rows("x")), x)
        with pytest.raises(InputError, match="more than this machine's memory"):
            arrays.read("x")


def test_names_that_are_no_text_are_spelt_out_or_refused():
    assert as_names(np.array(["a\udce9", "b"]), "ids", 2).tolist() == ["a\\udce9", "b"]
    assert as_names(np.array([b"\xe9", b"\xe8"]), "ids", 2).tolist() == ["\\xe9", "\\xe8"]
    assert as_names(np.array([1e300, 2e300]), "ids", 2).tolist() == ["1e+300", "2e+300"]
    for kind in ("U1", "V4", "i2,i2"):
        with pytest.raises(InputError, match="'ids' holds"):
            as_names(np.frombuffer(b"\xff" * 8, kind), "ids", 2)
