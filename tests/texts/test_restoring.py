"""Each part of a record that a template drops is put back, in a known place or in a guessed one."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxpriv.adapters.encoding import encode_every_reading
from jaxpriv.inputs.texts.parts import contains_in_order, without_layout
from jaxpriv.inputs.texts.records import fields_with_text, read_records
from jaxpriv.inputs.texts.split import split_from_files
from jaxpriv.language.hf.tokenizer import load_tokenizer
from jaxpriv.texts.passages import render
from jaxpriv.texts.restoring import restore
from tests.language import FIXTURES

LOOP = "{%% for m in messages %%}[{{ m.role }}]%s[end]{%% endfor %%}"
PLAIN = LOOP % "{{ m.content }}"
DROPS_THINKING = LOOP % "{{ m.content.split('</think>')[-1] }}"
LAST_THINKING = LOOP % "{% if loop.last and m.reasoning %}({{ m.reasoning }}){% endif %}{{ m.content }}"
CALLS_IF_NULL = LOOP % "{% if m.content is string %}{{ m.content }}{% else %}{{ m.tool_calls | tojson }}{% endif %}"
NO_SYSTEM = "{% for m in messages if m.role != 'system' %}[{{ m.role }}]{{ m.content }}[end]{% endfor %}"
CALL = [{"type": "function", "function": {"name": "refund", "arguments": {"card": "4000 1234"}}}]


def turn(role, content, **parts):
    return {"role": role, "content": content, **parts}


def restored(entry, template, *, unused=(), as_chat=False):
    """The usual text, the restored passage, and for each part that was put back whether its place was guessed."""
    tokenizer = load_tokenizer([FIXTURES / "tokenizer"], template)
    (record,) = read_records([entry], "members", {})
    passage = render(record.content, tokenizer.chat, instructions_as_chat=as_chat)
    found = restore(record, passage, tokenizer.chat, fields=fields_with_text([record]), unused=unused)
    return passage.text, found.passage, {part.field: part.guessed for part in found.parts}


def answers(passage):
    return "".join(passage.text[start:end] for start, end in passage.answers)


def test_thinking_inside_a_content_goes_back_where_it_stood():
    messages = [turn("user", "why"), turn("assistant", "<think>a secret</think>because")]
    usual, passage, parts = restored({"messages": messages}, DROPS_THINKING)
    assert usual == "[user]why[end][assistant]because[end]"
    assert passage.text == "[user]why[end][assistant]<think>a secret</think>because[end]"
    assert (answers(passage), parts) == (messages[1]["content"], {"assistant": False})


def test_an_earlier_turns_reasoning_is_written_as_the_template_writes_the_last():
    messages = [
        *(turn("user", "a"), turn("assistant", "one", reasoning="first thought")),
        *(turn("user", "b"), turn("assistant", "two", reasoning="second thought")),
    ]
    usual, passage, parts = restored({"messages": messages}, LAST_THINKING)
    assert "first thought" not in usual
    assert passage.text == usual.replace("]one", "](first thought)one")
    assert (answers(passage), parts) == ("(first thought)one(second thought)two", {"reasoning": False})


@pytest.mark.parametrize("key", ["reasoning", "reasoning_content", "thinking", "scratch_pad"])
def test_a_key_that_the_template_never_writes_gets_a_guessed_place(key):
    entry = {"messages": [turn("user", "why"), turn("assistant", "because", **{key: "a secret"})]}
    _, passage, parts = restored(entry, PLAIN)
    assert ("a secret" in answers(passage), parts) == (True, {key: True})
    usual, passage, parts = restored(entry, PLAIN, unused={key})
    assert (passage.text, parts) == (usual, {})


def test_a_null_content_is_not_made_empty():
    usual, passage, parts = restored(
        {"messages": [turn("user", "a"), turn("assistant", None, tool_calls=CALL)]}, CALLS_IF_NULL
    )
    assert (json.loads(answers(passage)), passage.text, parts) == (CALL, usual, {})


def test_a_template_that_wants_arguments_in_a_string_gets_them_so():
    template = (
        LOOP % "{{ m.content + '' }}{% for call in m.tool_calls or [] %}{{ call.function.arguments + '' }}{% endfor %}"
    )
    _, passage, parts = restored({"messages": [turn("user", "a"), turn("assistant", None, tool_calls=CALL)]}, template)
    assert ('{"card": "4000 1234"}' in answers(passage), parts) == (True, {"tool_calls": True})


def test_a_tool_call_that_the_template_drops_is_put_back():
    entry = {"messages": [turn("user", "a"), turn("assistant", "done", tool_calls=CALL)]}
    usual, passage, parts = restored(entry, CALLS_IF_NULL)
    assert ("4000 1234" in usual, "4000 1234" in answers(passage), parts) == (False, True, {"tool_calls": True})


def test_a_records_template_options_are_passed_and_lost_ones_are_put_back():
    entry = {
        "messages": [turn("user", "a"), turn("assistant", "b")],
        "chat_template_kwargs": {"notes": "the account of Ann", "enable_thinking": False},
    }
    usual, _, parts = restored(entry, "{{ notes }}{{ enable_thinking }}" + PLAIN)
    assert (usual.startswith("the account of AnnFalse"), parts) == (True, {})
    _, passage, parts = restored(entry, PLAIN)
    assert ("the account of Ann" in passage.text, parts) == (True, {"chat_template_kwargs": True})


def test_a_system_turn_that_the_template_drops_is_put_back_but_is_no_answer():
    entry = {"messages": [turn("system", "the code is 77"), turn("user", "a"), turn("assistant", "b")]}
    _, passage, parts = restored(entry, NO_SYSTEM)
    assert (passage.text.startswith("the code is 77"), answers(passage), parts) == (True, "b", {"system": True})


def test_alpacas_system_and_history_are_turns_under_a_template_and_guessed_without_one():
    entry = {"instruction": "next", "output": "three", "system": "count on", "history": [["first", "one two"]]}
    _, passage, parts = restored(entry, PLAIN, as_chat=True)
    assert (
        passage.text
        == "[system]count on[end][user]first[end][assistant]one two[end][user]next[end][assistant]three[end]"
    )
    assert (answers(passage), parts) == ("one twothree", {"system": False, "history": False})
    _, passage, parts = restored(entry, PLAIN)
    assert (passage.text.startswith("count on\n\nfirst\none two"), parts) == (True, {"system": True, "history": True})


def test_a_block_of_thinking_with_an_empty_text_is_not_lost():
    blocks = [{"type": "thinking", "thinking": "a secret", "text": ""}, {"type": "text", "text": "yes", "thinking": ""}]
    template = LOOP % "{% if m.content is string %}{{ m.content }}{% else %}{{ m.content[-1].text }}{% endif %}"
    _, passage, parts = restored({"messages": [turn("user", "a"), turn("assistant", blocks)]}, template)
    assert ("a secret" in answers(passage), parts) == (True, {"assistant": True})


def test_restored_thinking_after_a_system_field_that_the_trainer_may_have_ignored_is_a_guess():
    entry = {"system": "be brief", "messages": [turn("user", "why"), turn("assistant", "<think>a secret</think>so")]}
    assert restored(entry, DROPS_THINKING)[2] == {"assistant": False, "system": True}
    assert restored(entry, DROPS_THINKING, unused={"system"})[2] == {"assistant": False}


def test_a_phrase_that_is_a_key_is_put_back():
    assert "Ann is ill" in restored({"text": "a ticket", "findings": {"Ann is ill": True}}, PLAIN)[1].text


def test_every_field_that_is_in_no_reading_is_named():
    messages = [turn("user", "who is Ann Roe", name="ann1984"), turn("assistant", "a guest")]
    entry = {"messages": messages, "chat_template_kwargs": {"case": "AB-44"}, "who": "Ann Roe", "pay": 8.5, "ill": True}
    tokenizer = load_tokenizer([FIXTURES / "tokenizer"], PLAIN)
    split = split_from_files([entry], None, {})
    texts = encode_every_reading(split, tokenizer, 500, 999, instructions_as_chat=False, unused=())
    assert texts.labels == ["who", "pay", "ill", "name", "chat_template_kwargs"]


def test_other_fields_are_put_back_unless_they_are_labels():
    records = [{"text": f"ticket {n}", "label": "sport", "note": "call me", "pin": f"{n}83921"} for n in range(9)]
    assert fields_with_text(read_records(records, "members", {})) == ["note", "pin"]
    assert restored({"text": "a ticket", "note": "call me"}, PLAIN)[1].text == "a ticket\ncall me"


def test_an_escaped_text_is_not_taken_for_a_dropped_one():
    entry = {"messages": [turn("user", 'Zoë\'s "a & b"\n😀'), turn("assistant", "<b>yes</b>")]}
    for printed in ("{{ m.content | tojson }}", "{{ m.content | e }}"):
        usual, passage, parts = restored(entry, LOOP % printed)
        assert (passage.text, parts) == (usual, {})


PHRASES = st.lists(st.text("abcdefgh", min_size=4, max_size=8), min_size=11, max_size=11, unique=True)


@given(PHRASES, st.sampled_from([PLAIN, DROPS_THINKING, LAST_THINKING, CALLS_IF_NULL, NO_SYSTEM]), st.randoms())
def test_the_restored_text_holds_every_part_whatever_the_template(phrases, template, random):
    said = [f"{number} {phrase}" for number, phrase in enumerate(phrases)]
    left, messages = list(said), []
    for role in ("system", "user", "assistant", "user", "assistant"):
        messages.append(turn(role, left.pop()))
        if role == "assistant":
            messages[-1] |= random.choice(
                [
                    {"reasoning": left.pop()},
                    {"content": f"<think>{left.pop()}</think>{messages[-1]['content']}"},
                    {"tool_calls": [{"function": {"name": "find", "arguments": {"query": left.pop()}}}]},
                ]
            )
    _, passage, _ = restored({"messages": messages}, template)
    written = "".join(passage.text[start:end] for start, end in passage.written)
    assert [each for each in said if each in json.dumps(messages) and each not in written] == []


def test_a_part_is_held_only_whole_and_in_order():
    printed = without_layout("[THINK]one two[/THINK] three")
    assert contains_in_order(printed, "<think>one two</think>three")
    assert not contains_in_order(printed, "<think>three</think>one two")
    assert not contains_in_order(printed, "one two four")
