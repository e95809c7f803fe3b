"""An audit that is planned, checked and ready to run."""

from dataclasses import dataclass

import jax
import numpy as np
from etils import epath

from jaxpriv.attacks.catalog import choose_attacks
from jaxpriv.config.audit import AuditConfig
from jaxpriv.core.model import Weights
from jaxpriv.core.recipe import Job
from jaxpriv.data import plan
from jaxpriv.data.examples import Examples
from jaxpriv.errors import require
from jaxpriv.measure import classifier
from jaxpriv.measure.measurement import Measurement
from jaxpriv.metrics.roc import non_members_needed
from jaxpriv.models.catalog import BuiltModel
from jaxpriv.report.checks import Check
from jaxpriv.shadows.sweep import Sweep, plan_sweep
from jaxpriv.signals.store import FolderStore, MemoryStore
from jaxpriv.workflows.inputs import Inputs

_FRESH_WEIGHTS = "For fresh ones, give a factory that takes `num_classes` and `rngs`."
_FIXED_START = Check(
    "start",
    True,
    "Every model began from the given NNX module's weights. If those were trained on these records, a leak may not "
    f"show. {_FRESH_WEIGHTS}",
    limits_a_pass=True,
)


@dataclass(frozen=True)
class Study:
    """`member` is [models, N]; unless `paired`, its first row is the supplied target's."""

    config: AuditConfig
    sweep: Sweep
    member: np.ndarray
    population: np.ndarray
    canary: np.ndarray
    paired: bool
    attacks: list[str]
    queries: int
    notes: list[str]
    assumptions: list[Check]

    @property
    def targets(self) -> int:
        return len(self.member) if self.paired else 1


def prepare_study(inputs: Inputs, out: epath.Path | None) -> Study:
    """Checks all that can be checked before training, and writes nothing."""
    config, examples = inputs.config, inputs.examples()
    built, target_member = inputs.model(examples), inputs.target_members(examples)
    paired = target_member is None
    require(config.shadows.count or not paired, "shadows.count is 0 and there is no target, so no model to audit.")
    require(paired or not config.canaries.count, "canaries cannot be planted in a trained target. Remove one of them.")

    halves, population = _draw_plan(config, examples, target_member)
    examples, canary = plan.plant_canaries(examples, ~population, config.canaries.count, config.seed)
    member = halves if target_member is None else np.concatenate([target_member[None], halves])
    attacks, notes = choose_attacks(config.attacks, member, population, paired=paired, has_weights=True)
    fixed_start = built.fixed_start and inputs.objects.recipe is None and config.shadows.count > 0

    augmentation = inputs.augmentation()
    recipe = inputs.recipe(built, examples, augmentation.random, members=(~population).sum() / 2)
    views = augmentation.first_views(config.attacks.queries)
    on_shadows = [classifier.logits(built.model, views, examples.x)]
    white_box = [classifier.gradient_norms(built.model, built.shapes, examples.x)] if "gradnorm" in attacks else []
    models: list[tuple[Job | Weights, list[Measurement]]] = [
        (Job(index, config.seed, np.flatnonzero(half)), on_shadows + (white_box if paired else []))
        for index, half in enumerate(halves)
    ]
    if not paired:
        target = inputs.target_weights(built.shapes)
        require(
            not (fixed_start and _starts_at(target, built, examples)),
            f"the shadows would start from the target's own weights, and so know its members. {_FRESH_WEIGHTS}",
        )
        models.insert(0, (target, on_shadows + white_box))
    store = MemoryStore() if out is None else FolderStore(out / "pieces")
    sweep = plan_sweep(examples, built.shapes, recipe, models, store, config.shadows)
    assumptions = [_FIXED_START] if fixed_start else []
    return Study(config, sweep, member, population, canary, paired, attacks, len(views), notes, assumptions)


def _starts_at(weights: Weights, built: BuiltModel, examples: Examples) -> bool:
    start = built.model.init(jax.random.key(0), jax.device_put(examples.x[:1]))
    return all(map(np.array_equal, jax.tree.leaves(start.params), jax.tree.leaves(weights.params)))


def _draw_plan(config: AuditConfig, examples: Examples, target: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    groups = plan.group_numbers(examples.groups, len(examples))
    size = round(config.shadows.population * len(examples)) if config.shadows.count else 0
    eligible = np.ones(len(examples), bool)
    if target is not None:  # Its non-members may be scarce, and most of them are needed for its audit.
        eligible, others = ~target, int((~target).sum())
        spare = others - non_members_needed(config.limits.lowest_required_fpr())
        size = min(size, others // 5, spare if spare >= 0 else others)
    population = plan.draw_population(groups, size, eligible, config.seed)
    return plan.draw_halves(groups, ~population, config.shadows.count, config.seed), population
