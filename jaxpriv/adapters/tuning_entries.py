"""One entry of `tune` or `defend`, from its base to its weights."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace

import numpy as np
from etils import epath

from jaxpriv.adapters.config import TuneConfig, TuneEntry
from jaxpriv.adapters.tuning_inputs import TuningInputs
from jaxpriv.errors import require
from jaxpriv.language.hf.checkpoint import LanguageModel
from jaxpriv.language.hf.export import Files, lora_files, model_files, prompt_files
from jaxpriv.language.hf.prompts import check_room, with_examples
from jaxpriv.language.hf.release import Claim
from jaxpriv.language.hf.revision import name_and_revision
from jaxpriv.seeds import Purpose, generator
from jaxpriv.tuning.rewinding import fine_tuning, rewound, stored_scores
from jaxpriv.tuning.settings import PrivacySettings
from jaxpriv.tuning.trainable import Trainable, trainable_lora, trainable_model, trainable_prompt
from jaxpriv.tuning.tuner import Tuning


@dataclass(frozen=True)
class TunedEntry:
    """`members` numbers those of the split's members that it learnt from."""

    model: LanguageModel
    members: np.ndarray
    seconds: float = 0.0
    claim: Claim | None = None


def check_entry(entry: TuneEntry, inputs: TuningInputs) -> None:
    """Refuses what would fail later, before any entry is tuned."""
    config, longest = entry.config, max(len(text.ids) for text in inputs.texts)
    if config.method == "in_context":
        model = _in_context(config, inputs, inputs.base).model
        check_room(inputs.base.context - model.context, longest, inputs.base.context)
        return
    tuning = _tuning(config, inputs, inputs.base)
    if config.method == "soft_prompt":
        check_room(
            config.prompt.tokens, max(longest, *(len(each.counted) for each in tuning.examples)), tuning.base.context
        )
    if config.needs_auxiliary:
        inputs.auxiliary_examples(config.train)
    tuning.check()


def tune_entry(
    entry: TuneEntry, inputs: TuningInputs, base: LanguageModel, states: epath.Path, *, progress: bool
) -> TunedEntry:
    """`states` is the folder of checkpoints."""
    config = entry.config
    if config.method == "in_context":
        return _in_context(config, inputs, base)

    def label(doing: str) -> str | None:
        return f"{doing} ({entry.name})" if progress else None

    tuning, (rows, _) = _tuning(config, inputs, base), inputs.examples(config.train)
    first = replace(tuning, privacy=None, loss_defense=None) if config.cwrf else tuning
    tuned = first.run(states, epochs=entry.epochs, label=label("Tuning"))
    seen, seconds, claim = tuned.seen, tuned.seconds, None
    if cwrf := config.cwrf:
        reference = inputs.auxiliary_examples(config.train) if config.needs_auxiliary else []
        scores, scoring = stored_scores(first, tuned.trained, reference, cwrf, states, label("Scoring the adapter"))
        settings = fine_tuning(cwrf, config.train)
        again = replace(rewound(tuning, tuned.trained, scores, cwrf.rate), settings=settings or config.train)
        tuned = again.run(states, epochs=None if settings else 0, label=label("Fine-tuning"))
        seen, seconds = np.union1d(seen, tuned.seen), seconds + scoring + tuned.seconds
    elif tuned.dp:
        groups = [record.group for record in inputs.parts.split.subset(inputs.parts.split.member).records]
        units = len({group or row for row, group in enumerate(groups)} if tuned.dp.unit == "group" else groups)
        claim = Claim(**asdict(tuned.dp), records=len(groups), units=units)
    # Members with nothing to learn stay in the audit, which counts them.
    unseen = np.delete(rows, seen[seen < len(rows)])
    return TunedEntry(tuned.model, np.setdiff1d(np.flatnonzero(inputs.parts.split.member), unseen), seconds, claim)


def exports(config: TuneConfig, inputs: TuningInputs, model: LanguageModel) -> Iterator[tuple[str, Files]]:
    """Folders and their files. The first is the one to audit. Examples in a prompt are records, and are not written."""

    def with_template(files: Files) -> Files:
        if not inputs.template:
            yield from files
            return
        # The config's template was the only one in use, so the base's go, the named ones too.
        yield from ((name, content) for name, content in files if "chat_template" not in name)
        yield "chat_template.jinja", inputs.template.encode()

    name, revision = ("base", None) if config.precurious else name_and_revision(inputs.name, inputs.folder)
    options = config.lora
    if config.method == "lora":
        files = lora_files(
            model, name, rank=options.rank, alpha=options.alpha, dropout=options.dropout, revision=revision
        )
        yield "adapter", with_template(files)
    if config.method == "soft_prompt":
        yield "adapter", with_template(prompt_files(model, name, revision=revision))
    if config.method == "full" or config.merged:
        yield "model", with_template(model_files(model, inputs.folder))


def _tuning(config: TuneConfig, inputs: TuningInputs, base: LanguageModel) -> Tuning:
    _, examples = inputs.examples(config.train)
    privacy = _privacy(config, inputs)
    loss_defense = None if privacy else config.defense
    return Tuning(
        base, _trainable(config, base), examples, config.train, config.seed, privacy, loss_defense=loss_defense
    )


def _trainable(config: TuneConfig, base: LanguageModel) -> Trainable:
    random = generator(config.seed, Purpose.MODEL, 1)
    if config.method == "full":
        return trainable_model(base)
    if config.method == "lora":
        return trainable_lora(base, config.lora, random)
    return trainable_prompt(base, config.prompt.tokens, random)


def _privacy(config: TuneConfig, inputs: TuningInputs) -> PrivacySettings | None:
    if not (privacy := config.privacy):
        return None
    grouped = any(record.group for record in inputs.parts.split.records)
    require(
        grouped or privacy.unit != "group",
        "defense.unit is group, and no record has one. Add a field `group`, or name yours in data.fields.",
    )
    return replace(privacy, unit=privacy.unit or ("group" if grouped else "record"))


def _in_context(config: TuneConfig, inputs: TuningInputs, base: LanguageModel) -> TunedEntry:
    members = np.flatnonzero(inputs.parts.split.member)
    rows = generator(config.seed, Purpose.MODEL, 1).permutation(members)[: config.prompt.examples]
    return TunedEntry(with_examples(base, [inputs.texts[row] for row in rows], inputs.tokenizer), np.sort(rows))
