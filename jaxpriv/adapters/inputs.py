"""The files of an adapter's audit into models and tokens. Cheap checks come before costly loading."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxpriv.adapters.assumptions import (
    IN_CONTEXT,
    check_alpaca,
    check_base_name,
    check_cut,
    check_fields,
    check_parts,
    check_template,
)
from jaxpriv.adapters.encoding import check_template_is_used, encode_every_reading, encode_records
from jaxpriv.adapters.releases import check_release
from jaxpriv.errors import listing, require
from jaxpriv.inputs.texts.records import Source, Text, fields_with_text
from jaxpriv.inputs.texts.split import Ids, Split, split_from_files, split_from_ids
from jaxpriv.language.hf.adapter import apply_adapter
from jaxpriv.language.hf.adapter_config import read_adapter_config
from jaxpriv.language.hf.chat_template import read_template
from jaxpriv.language.hf.checkpoint import LanguageModel, load_checkpoint, read_architecture
from jaxpriv.language.hf.families.catalog import MASKED_MODELS
from jaxpriv.language.hf.hub import find_folder, read_settings
from jaxpriv.language.hf.own_code import check_own_code
from jaxpriv.language.hf.prompts import apply_soft_prompt, check_room, is_soft_prompt, with_examples
from jaxpriv.language.hf.release import read_release
from jaxpriv.language.hf.revision import base_revision, check_revision
from jaxpriv.language.hf.sizing import DevicesPerModel, choose_devices
from jaxpriv.language.hf.tokenizer import load_tokenizer
from jaxpriv.language.measurements.setup import ProbeSettings, ScoringSetup
from jaxpriv.language.measurements.substitutes import Proposer
from jaxpriv.storage import PathLike
from jaxpriv.texts.readings import Reading
from jaxpriv.texts.tokens import Encoded, View
from jaxpriv.verdict.checks import Check

_USUAL_MAX_TOKENS = 1024
_USUAL_MASK_MODEL = "google-bert/bert-base-uncased"


@dataclass(frozen=True)
class AuditInputs:
    """The models and tokens of an audit.

    Attributes:
        dp: A claim that was checked.
        candidates: How many sets of weights this one was chosen among.
        readings: The texts other than `texts` that the trainer may have seen.
    """

    setup: ScoringSetup
    texts: list[Encoded]
    assumptions: list[Check]
    dp: dict[str, Any] | None = None
    candidates: int = 1
    readings: list[Reading] = field(default_factory=list)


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
    unused: Collection[str],
    probes: ProbeSettings,
    devices: DevicesPerModel,
) -> AuditInputs:
    """With neither `adapter` nor `model`, the target is the base with the members in its context."""
    tuned = adapter if model is None else model
    template = None if chat_template is None else read_template(chat_template)
    folder = None if tuned is None else find_folder(tuned)
    if folder and model is None and not is_soft_prompt(folder):
        read_adapter_config(folder)
    revision = base_revision(folder if adapter else None)
    release, base_folder = read_release(folder) if folder else None, find_folder(base, revision=revision)
    whole = [base_folder, *([folder] if folder and model else [])]
    shapes = [read_architecture(each)[1] for each in whole]
    vocabulary, context = shapes[0].vocabulary, min(shape.context for shape in shapes)
    require(
        shapes[-1].vocabulary == vocabulary,
        f"{tuned}: its vocabulary has {shapes[-1].vocabulary:,} entries and the base's has {vocabulary:,}, so their "
        "scores cannot be compared. Give as --base the very model that tuning began from.",
    )
    max_tokens = release.max_tokens if release and max_tokens is None else max_tokens
    longest = token_limit(max_tokens, context, "--max-tokens")
    tokenizer = load_tokenizer([folder or base_folder, base_folder], template)
    check_template_is_used(split.records, given=template is not None, flag="--chat-template")
    as_chat = template is not None or bool(release and release.instructions == "chat")
    if folder is None or (release and template is None and longest == release.max_tokens):
        # jaxpriv itself showed the records to the model, so there is no other reading.
        texts = encode_records(split.records, split.ids, tokenizer, longest, vocabulary, instructions_as_chat=as_chat)
        readings, coverage = [], [*check_cut(texts, split.member, chosen=max_tokens is not None, rest_scored=False)]
        coverage += check_fields(fields_with_text(split.records))
    else:
        found = encode_every_reading(split, tokenizer, longest, vocabulary, instructions_as_chat=as_chat, unused=unused)
        texts, readings = found.usual, found.readings
        # A record may be too long only once it is restored.
        starts = next((each.texts for each in readings if each.name == "restored"), texts)
        coverage = [*check_cut(starts, split.member, chosen=max_tokens is not None, rest_scored=True)]
        coverage += check_parts(found.put_back, [*found.labels, *sorted(unused)])
        coverage += check_template(texts) if template is None else []

    per_model = choose_devices(base_folder, devices, models=3 if model else 1)
    untuned = load_checkpoint(base_folder, devices=per_model, for_adapter=folder if model is None else None)
    if folder is None:
        target = with_examples(untuned, list(itertools.compress(texts, split.member)), tokenizer)
    else:
        target = load_tuned(untuned, folder, whole=model is not None)
    read_at_once = min(
        longest, max(len(text.ids) for each in (texts, *(other.texts for other in readings)) for text in each)
    )
    check_room(target.architecture.context - target.context, read_at_once, context)
    named = read_settings(folder / "adapter_config.json").get("base_model_name_or_path") if folder and adapter else None
    claims, dp = check_release(release, target, untuned, base_folder, split)
    assumptions = [
        *coverage,
        *(() if template or release else check_alpaca(split, has_chat_template=bool(tokenizer.inner.chat_template))),
        *check_base_name(f"{base}/{base_folder.resolve()}", str(named or "")),
        *check_revision(base, base_folder, revision),
        *check_own_code(*whole),
        *claims,
        *([] if folder else [IN_CONTEXT]),
    ]
    setup = ScoringSetup(target, untuned, tokenizer, longest, views_of(split), probes)
    return AuditInputs(setup, texts, assumptions, dp, release.candidates if release else 1, readings)


def load_tuned(base: LanguageModel, folder: Path, *, whole: bool) -> LanguageModel:
    if whole:
        return load_checkpoint(folder, devices=base.devices)
    if is_soft_prompt(folder):
        return apply_soft_prompt(base, folder)
    return apply_adapter(base, folder, read_adapter_config(folder))


def token_limit(max_tokens: int | None, context: int, name: str) -> int:
    longest = min(context, _USUAL_MAX_TOKENS) if max_tokens is None else max_tokens
    require(2 <= longest <= context, f"{name} must be from 2 to {context:,}, which is the model's context.")
    return longest


def views_of(split: Split) -> tuple[View, ...]:
    return ("whole",) if all(isinstance(record.content, Text) for record in split.records) else ("answers", "whole")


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
    model, tokenizer = load_checkpoint(folder, MASKED_MODELS), load_tokenizer([folder])
    require(
        len(tokenizer.inner) <= model.architecture.vocabulary,
        f"{folder}: its tokenizer has {len(tokenizer.inner):,} tokens, and the model only "
        f"{model.architecture.vocabulary:,}. Give a masked model with its own tokenizer.",
    )
    return Proposer(model, tokenizer, seed)
