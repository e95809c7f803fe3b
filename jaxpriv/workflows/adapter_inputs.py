"""The files of an adapter's audit into models and tokens. Cheap checks come before costly loading."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from jaxpriv.errors import listing, located, require
from jaxpriv.hf.adapter import apply_adapter
from jaxpriv.hf.adapter_config import read_adapter_config
from jaxpriv.hf.chat_template import read_template
from jaxpriv.hf.checkpoint import load_checkpoint, read_architecture
from jaxpriv.hf.families.catalog import MASKED_MODELS
from jaxpriv.hf.hub import find_folder
from jaxpriv.hf.tokenizer import Tokenizer, load_tokenizer
from jaxpriv.measure.language.setting import ProbeSettings, Setting
from jaxpriv.measure.language.substitutes import Proposer
from jaxpriv.report.assumptions import check_alpaca, check_base_name, check_cut, check_fields
from jaxpriv.report.checks import Check
from jaxpriv.storage import PathLike
from jaxpriv.texts.passages import render
from jaxpriv.texts.records import Chat, Instruction, Source, Text
from jaxpriv.texts.split import Ids, Split, split_from_files, split_from_ids
from jaxpriv.texts.tokens import Encoded, View

_USUAL_MAX_TOKENS = 1024
_USUAL_MASK_MODEL = "google-bert/bert-base-uncased"


@dataclass(frozen=True)
class Loaded:
    setting: Setting
    texts: list[Encoded]
    assumptions: list[Check]


def read_split(
    members: Source | None,
    non_members: Source | None,
    data: Source | None,
    split: Ids | None,
    fields: Mapping[str, str],
) -> Split:
    if data is not None and split is not None and members is None and non_members is None:
        return split_from_ids(data, split, fields)
    require(
        members is not None and data is None and split is None,
        "give the records as --members and --non-members, or as --data and --split.",
    )
    assert members is not None
    return split_from_files(members, non_members, fields)


def load_models(
    base: PathLike,
    adapter: PathLike | None,
    model: PathLike | None,
    split: Split,
    *,
    chat_template: PathLike | None,
    max_tokens: int | None,
    probes: ProbeSettings,
) -> Loaded:
    tuned = adapter if model is None else model
    assert tuned is not None
    template = None if chat_template is None else read_template(chat_template)
    tuned_folder = find_folder(tuned)
    config = read_adapter_config(tuned_folder) if model is None else None
    base_folder = find_folder(base)
    shapes = [read_architecture(folder)[1] for folder in ([base_folder] if config else [base_folder, tuned_folder])]
    vocabulary, context = shapes[0].vocabulary, min(shape.context for shape in shapes)
    require(
        shapes[-1].vocabulary == vocabulary,
        f"{tuned}: its vocabulary has {shapes[-1].vocabulary:,} entries and the base's has {vocabulary:,}, so their "
        "scores cannot be compared. Give as --base the very model that tuning began from.",
    )
    longest = min(context, _USUAL_MAX_TOKENS) if max_tokens is None else max_tokens
    require(2 <= longest <= context, f"--max-tokens must be from 2 to {context:,}, which is the model's context.")
    tokenizer = load_tokenizer([tuned_folder, base_folder], template)
    texts = _encode(split, tokenizer, longest, vocabulary, template_given=template is not None)

    untuned = load_checkpoint(base_folder)
    target = apply_adapter(untuned, tuned_folder, config) if config else load_checkpoint(tuned_folder)
    plain = all(isinstance(record.content, Text) for record in split.records)
    views: tuple[View, ...] = ("whole",) if plain else ("answers", "whole")
    assumptions = [
        *check_cut(texts, split.member, chosen=max_tokens is not None),
        *(() if template else check_alpaca(split, has_chat_template=bool(tokenizer.inner.chat_template))),
        *check_fields(split),
        *check_base_name(f"{base}/{base_folder.resolve()}", config.base_model_name_or_path if config else None),
    ]
    return Loaded(Setting(target, untuned, tokenizer, longest, views, probes), texts, assumptions)


def neighbour_source(split: Split, mask_model: PathLike | None, seed: int) -> Proposer | dict[str, Sequence[str]]:
    """The records' own neighbours if they have them, else a masked model."""
    contents = [record.content for record in split.records]
    own = {each.text: each.neighbours for each in contents if isinstance(each, Text) and each.neighbours}
    if own and mask_model is None:
        lacking = [
            name
            for name, each in zip(split.ids, contents, strict=True)
            if not (isinstance(each, Text) and each.neighbours)
        ]
        require(
            not lacking, f"these records have no neighbours, though others do: {listing(lacking)}. Give them to all."
        )
        return dict(own)
    folder = find_folder(mask_model or _USUAL_MASK_MODEL)
    return Proposer(load_checkpoint(folder, MASKED_MODELS), load_tokenizer([folder]), seed)


def _encode(
    split: Split, tokenizer: Tokenizer, max_tokens: int, vocabulary: int, *, template_given: bool
) -> list[Encoded]:
    require(
        not template_given or any(isinstance(record.content, Chat | Instruction) for record in split.records),
        "--chat-template has no effect, since no record is a chat or an instruction. Leave it out, or give `messages`.",
    )
    passages = []
    for name, record in zip(split.ids, split.records, strict=True):
        with located(f"record {name}"):
            passages.append(render(record.content, tokenizer.chat, instructions_as_chat=template_given))
    texts = tokenizer.encode(passages, max_tokens)
    beyond = [name for name, text in zip(split.ids, texts, strict=True) if text.ids.max(initial=0) >= vocabulary]
    require(
        not beyond,
        f"these records have a token beyond the base's {vocabulary:,} embeddings: {listing(beyond)}. The tokenizer has "
        "grown, or is another model's. Give the base and tokenizer of the tuning.",
    )
    return texts
