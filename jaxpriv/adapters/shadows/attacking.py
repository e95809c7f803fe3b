"""An audit's shadows, from the sweep to their result."""

from dataclasses import asdict

from jaxpriv.adapters.preferences import is_preference_tuned
from jaxpriv.adapters.shadows.estimate import announce
from jaxpriv.adapters.shadows.evidence import ShadowEvidence, ShadowResult
from jaxpriv.adapters.shadows.sweep import ShadowSweep
from jaxpriv.errors import DivergedError

_NEEDS_A_REFERENCE = (
    "jaxpriv cannot tune shadows on preferences, so none was used. Tune a second adapter in the same way on other "
    "records, and give it as --reference."
)


def attack_with_shadows(sweep: ShadowSweep) -> ShadowResult:
    """Scores the user's references, and tunes and scores whichever shadows the store lacks."""
    source = sweep.tasks.source
    evidence = ShadowEvidence(sweep.subjects, sweep.tasks.trained_views)
    for name, reference in source.references.items():
        evidence.add_reference(name, sweep.score_reference(name, reference), among=len(source.references))
    if not sweep.count:
        return evidence.result()

    if is_preference_tuned(sweep.subjects):
        if not source.references:
            evidence.add_fault(_NEEDS_A_REFERENCE)
        return evidence.result()

    announce(sweep)
    try:
        sweep.run_everywhere()
    except DivergedError:
        evidence.add_fault("The tuning of a shadow adapter diverged, so none was used.")
        return evidence.result()
    for log_probs, trained in zip(sweep.log_probs(), sweep.trained, strict=True):
        evidence.add_tuned(log_probs, trained)
    size = round(sweep.trained.sum(axis=1).mean())
    how = "until each had caught up with the target"
    if source.schedule.known:
        how = f"on the schedule from {' and '.join(source.schedule.sources)}"
    return evidence.result(
        f"{sweep.count} shadow adapters were tuned on about {size:,} of the audited records each, {how}.",
        asdict(sweep.tasks.task(sweep.trained[0], sweep.count).settings),
    )
