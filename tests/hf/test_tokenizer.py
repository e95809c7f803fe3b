import json
import shutil

import pytest

from jaxpriv import InputError
from jaxpriv.inputs.texts.records import Chat, Instruction, Prompt
from jaxpriv.language.hf.tokenizer import load_tokenizer
from jaxpriv.texts.passages import plain_passage, render
from tests.language import FIXTURES

LOOP = "{{ bos_token }}{%% for m in messages %%}<|turn|>{{ m.role }}\n%s<|end|>\n{%% endfor %%}"
TEMPLATES = {
    "plain": LOOP % "{{ m.content }}",
    "trimming": LOOP % "{{ m.content | trim }}",
    "markers": LOOP
    % (
        "{% if m.role == 'assistant' %}{% generation %}{{ m.content }}{% endgeneration %}"
        "{% else %}{{ m.content }}{% endif %}"
    ),
    "thinking": LOOP
    % (
        "{% set thought, _, said = m.content.rpartition('</think>') %}"
        "{% if m.role == 'assistant' and loop.last %}<think>{{ thought.replace('<think>', '') }}</think>{% endif %}"
        "{{ said }}"
    ),
    "tools": LOOP % "{{ m.content }}{% for call in m.tool_calls or [] %}{{ call | tojson }}{% endfor %}",
    "strict": "{% if messages[0].role != 'user' %}{{ raise_exception('Begin with the user') }}{% endif %}" + LOOP % "",
}


def chat(*contents):
    return Chat(tuple({"role": ("user", "assistant")[turn % 2], "content": text} for turn, text in enumerate(contents)))


def encode(content, template="plain", max_tokens=500, **options):
    tokenizer = load_tokenizer([FIXTURES / "tokenizer"], TEMPLATES[template])
    (text,) = tokenizer.encode(
        [render(content, tokenizer.chat, **{"instructions_as_chat": False} | options)], max_tokens
    )
    return text, tokenizer.inner.decode(text.ids[1:][text.scored("answers")])


@pytest.mark.parametrize("template", ["plain", "trimming", "markers", "thinking"])
def test_every_answer_is_found_even_where_other_text_repeats_it(template):
    text, answers = encode(chat("say assistant", "assistant", "order 7?", "order 7 ✓"), template)
    assert answers == "assistantorder 7 ✓"
    assert text.passage.answers[0][0] == text.passage.text.index("assistant\nassistant") + len("assistant\n")


def test_a_thinking_block_is_scored_where_the_template_keeps_it():
    text, answers = encode(chat("a", "<think>dropped</think>one", "b", "<think>kept</think>two"), "thinking")
    assert answers == text.scored_text("answers") == "onekept</think>two"


def test_trimmed_answers_and_tool_calls_are_found():
    assert encode(chat("a", "  padded \n"), "trimming")[1] == "padded"
    call = {"role": "assistant", "content": "", "tool_calls": [{"name": "refund"}]}
    assert encode(Chat((*chat("a").messages, call)), "tools")[1] == '{"name": "refund"}'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (chat("", "b"), "leaves the last answer out"),
        (chat("a", "b"), "leaves out its 'user' turn"),
        (Chat(chat("a", "b").messages[1:]), "Begin with the user"),
    ],
)
def test_a_template_that_cannot_give_the_answers_is_refused(content, message):
    with pytest.raises(InputError, match=message):
        encode(content, "strict")


def test_a_prompts_last_space_belongs_to_the_answer():
    assert encode(Prompt("asks about ", "parcel invoice"))[1] == " parcel invoice"
    assert encode(Prompt("asks about", ""))[1] == ""


def test_an_instruction_takes_alpacas_prompt_unless_a_template_is_given():
    record = Instruction("Add.", "1, 2", "3")
    assert encode(record)[0].passage.text.endswith("### Instruction:\nAdd.\n\n### Input:\n1, 2\n\n### Response:\n3")
    assert encode(record, instructions_as_chat=True)[0].passage == encode(chat("Add.\n1, 2", "3"))[0].passage
    assert encode(record)[1] == "3"


def test_only_the_kept_part_of_an_answer_is_scored():
    text, answers = encode(
        Prompt("asks about", " parcel invoice refund"), max_tokens=len(encode(Prompt("asks about", " parcel"))[0].ids)
    )
    assert text.cut
    assert (answers, text.scored_text("answers"), text.scored_text("whole")) == (
        " parcel",
        " parcel",
        "asks about parcel",
    )


def test_there_is_one_start_token_and_no_end_token(tmp_path):
    from tokenizers import Tokenizer, processors

    path = shutil.copytree(FIXTURES / "tokenizer", tmp_path / "framed") / "tokenizer.json"
    framed = Tokenizer.from_file(str(path))
    framed.post_processor = processors.TemplateProcessing("<s> $A <|end|>", special_tokens=[("<s>", 0), ("<|end|>", 2)])
    framed.enable_truncation(3)
    framed.save(str(path))
    tokenizer = load_tokenizer([path.parent], TEMPLATES["plain"])
    words = "asks about parcel invoice refund"
    passages = [
        plain_passage(words),
        plain_passage(f"<s>{words}"),
        render(chat("a", "b"), tokenizer.chat, instructions_as_chat=False),
    ]
    plain, prefixed, templated = (text.ids.tolist() for text in tokenizer.encode(passages, 99))
    assert plain == prefixed
    assert tokenizer.inner.decode(plain) == f"<s>{words}"
    assert templated.count(0) == 1


def test_the_tuned_folders_tokenizer_and_template_come_first(tmp_path):
    base = FIXTURES / "tokenizer"
    with pytest.raises(InputError, match="--chat-template"):
        load_tokenizer([tmp_path, base]).chat(chat("a", "b"))
    named = [{"name": "rag", "template": "{{ 1 }}"}, {"name": "default", "template": "{{ messages[0].content }}?"}]
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": named}))
    assert load_tokenizer([tmp_path, base]).chat(chat("a", "b")) == "a?"
    assert load_tokenizer([base, tmp_path]).chat(chat("a", "b")) == "a?"
    (tmp_path / "chat_template.jinja").write_text("{{ messages[1].content }}!")
    assert load_tokenizer([tmp_path, base]).chat(chat("a", "b")) == "b!"
    assert load_tokenizer([FIXTURES / "bert", base]).frame == ([2], [3])


def test_a_folder_with_no_tokenizer_is_refused(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gpt2"}))
    with pytest.raises(InputError, match=r"no tokenizer\.json"):
        load_tokenizer([tmp_path])


def test_a_chat_with_tools_takes_the_template_for_tools(tmp_path):
    folder = shutil.copytree(FIXTURES / "tokenizer", tmp_path / "named")
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text("{{ tools[0].name }}")
    (folder / "chat_template.jinja").write_text("{{ 'plain' }}")
    with_tools = Chat(chat("a", "b").messages, [{"name": "refund"}])
    for folders in ([folder], [FIXTURES / "tokenizer", folder]):
        tokenizer = load_tokenizer(folders)
        assert (tokenizer.chat(chat("a", "b")), tokenizer.chat(with_tools)) == ("plain", "refund")
