"""The one-run bound from the canaries that `prepare` planted."""

from jaxpriv.metrics.shares import percent
from jaxpriv.report.section import Section, Table
from jaxpriv.verdict.canaries import CANARY_BOUND_CHECK, MARKERS_CHECK, PREPARED_BASE_CHECK, SHOWN_FPR, CanaryBound
from jaxpriv.verdict.checks import CheckName

_TEMPLATE = """
<section id="canary-bound">
  <h2>What do the canaries prove?</h2>
  <p>Canaries are texts that the base wrote. A fair coin decided whether each went into the training file, and the
    attack guesses those coins from how much likelier the tuning made each text.</p>
  {{ parts.table(table) }}
  <p class="aside">μ is that of Gaussian differential privacy: 0 is no leak, and at 1 a record shifts an attack's score
    by one standard deviation. The bound has 95% confidence. The ε and the TPR are those of a Gaussian mechanism with
    that μ. The true figures may be far higher, so a low bound proves no privacy.</p>
</section>
"""
_ADVICE: dict[CheckName, str] = {
    CANARY_BOUND_CHECK: "The canaries stand out. Tune less, or with DP-SGD. If this was DP-SGD, look for a fault in "
    "its clipping, noise or accounting.",
    MARKERS_CHECK: "Tune from the base on this folder's train.jsonl alone, with all its lines and their repeats. If "
    "you did, check the template and --max-tokens. A very light tuning, or DP-SGD, may not learn the markers. If "
    "you are sure that it saw no other file, audit with --data and this folder's split.json as --split.",
    PREPARED_BASE_CHECK: "Give `prepare`, your trainer and the audit the same base.",
}


def _table(bound: CanaryBound) -> Table:
    titles = [
        "Canaries planted",
        "Right guesses",
        "μ at least",
        f"As ε at δ = {bound.delta:.2g}",
        f"As TPR at {percent(SHOWN_FPR)} FPR",
    ]
    row = [
        f"{bound.planted:,} of {bound.canaries:,}",
        f"{bound.correct:,} of {bound.guesses:,}",
        f"{bound.mu:.2f}",
        f"{bound.epsilon:.2f}",
        percent(bound.tpr),
    ]
    return Table(titles, [row])


CANARY_BOUND = Section[CanaryBound](
    key="canary_bound",
    advice=_ADVICE,
    template=_TEMPLATE,
    page_values=lambda bound, _: {"table": _table(bound)},
    summary=lambda bound, _: [_table(bound)],
)
