"""What is known of how the target was tuned, and the settings that its shadows get from that."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import pydantic

from jaxpriv.errors import blamed_on, located, require
from jaxpriv.inputs.config.document import parse_overrides
from jaxpriv.inputs.config.sections import ConfigModel, ConfigSection
from jaxpriv.language.hf.hub import read_settings
from jaxpriv.language.hf.release import Release
from jaxpriv.runs.names import RELEASE_FILE
from jaxpriv.tuning.settings import TuneSettings

FLAG = "--shadow-train"
TRAINER_STATE = "trainer_state.json"

# Without a schedule, a shadow has this many epochs to catch up with the target.
_MOST_EPOCHS = 5
_USUAL_RATE = 1e-3
_RATES = (1e-5, 0.05)
_LEAST_STEPS_IN_AN_EPOCH = 16
# A shadow whose records are within this factor of the target's keeps the target's batches.
_SIMILAR_SIZE = 4 / 3


@dataclass(frozen=True)
class Schedule:
    """Some fields of `TuneSettings`, and where they were found."""

    values: Mapping[str, Any] = field(default_factory=dict)
    sources: tuple[str, ...] = ()

    @classmethod
    def of(cls, settings: TuneSettings, source: str) -> "Schedule":
        return cls(asdict(settings), (source,))

    @property
    def known(self) -> bool:
        """Whether it says when to stop. If not, a shadow stops once it has learnt as much as the target."""
        return {"epochs", "learning_rate"} <= self.values.keys()

    def overridden(self, other: "Schedule") -> "Schedule":
        return Schedule({**self.values, **other.values}, self.sources + other.sources)

    def settings(self, records: int, members: int, movement: float | None) -> TuneSettings:
        """For a shadow of so many `records`, beside a target of so many `members`. See `ShadowTuner.movement`."""
        batch_size = min(TuneSettings.batch_size, max(records // _LEAST_STEPS_IN_AN_EPOCH, 1))
        settings = TuneSettings(**{"epochs": _MOST_EPOCHS, "batch_size": batch_size, **self.values})
        if "batch_size" in self.values and not 1 / _SIMILAR_SIZE <= records / members <= _SIMILAR_SIZE:
            settings = _with_update_size(settings, settings.update_size * records / members)
        if "learning_rate" in self.values:
            return settings
        return replace(settings, learning_rate=_likely_rate(movement, math.ceil(records / settings.update_size)))


def _with_update_size(settings: TuneSettings, size: float) -> TuneSettings:
    """Smaller updates give fewer records as many steps, and so teach about as much."""
    accumulation = min(settings.accumulation, math.ceil(size / settings.batch_size))
    return replace(settings, batch_size=max(round(size / accumulation), 1), accumulation=accumulation)


def _likely_rate(movement: float | None, steps_in_an_epoch: int) -> float:
    """One that moves a shadow as far as the target in a few epochs. Noisy steps add up as their square root."""
    if movement is None:
        return _USUAL_RATE
    rate = movement / (2 * math.sqrt(steps_in_an_epoch))
    # Few digits, so that similar targets share their shadows' stored work.
    return float(f"{min(max(rate, _RATES[0]), _RATES[1]):.1g}")


class _Train(ConfigModel):
    train: ConfigSection[TuneSettings]


def _checked(values: Mapping[str, Any], source: str) -> Schedule:
    settings = asdict(_Train.parse({"train": dict(values)}).train)
    return Schedule({key: settings[key] for key in values}, (source,))


def given_schedule(given: str | Sequence[str] | Mapping[str, Any]) -> Schedule:
    """From assignments such as `epochs=3`, or from a mapping, with the keys of a config's `train`."""
    if not given:
        return Schedule()
    if not isinstance(given, Mapping):
        assignments = [part for text in ([given] if isinstance(given, str) else given) for part in text.split(",")]
        require(all("=" in part for part in assignments), f"write {FLAG} as KEY=VALUE, such as epochs=3.")
        given = parse_overrides(assignments)
    require("max_tokens" not in given, f"{FLAG} takes no max_tokens. Give --max-tokens, which the shadows follow.")
    with located(FLAG):
        return _checked(given, FLAG)


def saved_schedule(folder: Path, release: Release | None, members: int, *, whole: bool) -> Schedule:
    """From the files beside the weights. `training_args.bin` is a pickle, and stays closed.

    Args:
        folder: That of the tuned weights.
        release: What jaxpriv wrote there, if it did.
        members: How many records were tuned on.
        whole: Whether the folder holds a whole model. Its shadows are adapters, which need other rates.
    """
    if whole:
        return Schedule()
    if release and release.train:
        with located(folder / RELEASE_FILE):
            return _checked(release.train, RELEASE_FILE)
    path = folder / TRAINER_STATE
    if not path.exists():
        return Schedule()
    with located(path), blamed_on("it is not as transformers saves it", "Restore the file, or remove it."):
        return _from_trainer_state(_TrainerState.model_validate(read_settings(path)), members)


def saved_dropout(adapter: Path | None) -> float:
    """LoRA's, from the adapter's config. It never changes the target's scores, so a value of no use counts as 0."""
    dropout = read_settings(adapter / "adapter_config.json").get("lora_dropout") if adapter else None
    return dropout if isinstance(dropout, float) and 0 < dropout < 1 else 0.0


class _Logged(pydantic.BaseModel):
    learning_rate: pydantic.FiniteFloat | None = None


class _TrainerState(pydantic.BaseModel):
    """What is read of the file that transformers' Trainer puts in each checkpoint."""

    epoch: pydantic.FiniteFloat | None = None
    global_step: int = 0
    train_batch_size: int | None = None
    log_history: list[_Logged] = []


def _from_trainer_state(state: _TrainerState, members: int) -> Schedule:
    if not state.epoch or state.global_step <= 0:
        return Schedule()
    # The file has neither the accumulation nor the number of devices, but the steps of an epoch tell both.
    batch_size = max(round(members * state.epoch / state.global_step), state.train_batch_size or 1)
    values: dict[str, Any] = {"batch_size": batch_size}
    rates = [entry.learning_rate for entry in state.log_history if entry.learning_rate is not None]
    # One or two logged rates say little of a schedule that decays to nothing.
    if len(rates) >= 3 and fmean(rates) > 0:
        decays = rates[-1] < max(rates) / 2
        # Either way the mean rate is the target's.
        rate = 2 * fmean(rates) if decays else fmean(rates)
        values |= {"epochs": state.epoch, "learning_rate": rate, "schedule": "linear" if decays else "constant"}
    return _checked(values, TRAINER_STATE)
