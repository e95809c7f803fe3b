"""From the measurements of a language model to its report."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np
from scipy import special

from jaxpriv.attacks import extraction
from jaxpriv.attacks.catalog import LANGUAGE_ATTACKS, TOKEN_ATTACKS
from jaxpriv.errors import DivergedError, listing, require
from jaxpriv.inputs.labelled.examples import on_both_sides
from jaxpriv.inputs.texts.split import Split
from jaxpriv.report.advice import next_steps
from jaxpriv.report.provenance import with_versions
from jaxpriv.report.report import Report, Subject
from jaxpriv.texts.repeats import near_copies
from jaxpriv.texts.tokens import Tokenized, View, split_by_text
from jaxpriv.verdict.blind import BlindFinding, blind_findings, check_split
from jaxpriv.verdict.checks import Check, check_epsilon, few_on_each_side
from jaxpriv.verdict.exposure import Exposure, check_exposure
from jaxpriv.verdict.extraction import Extraction, check_probe, count_extraction
from jaxpriv.verdict.findings import epsilon_bounds, most_exposed, strongest_by_auc, strongest_first
from jaxpriv.verdict.limits import Limits, ReportSettings
from jaxpriv.verdict.rules import Judgement, judge
from jaxpriv.verdict.scores import AttackScores
from jaxpriv.verdict.subject_names import SUBJECTS

# Below this, in nats, two models' log-probabilities differ only by the rounding of float32.
_ROUNDING = 1e-4
_NOTABLE_AUC = 0.01


_Text = TypeVar("_Text", bound=Tokenized)


@dataclass(frozen=True)
class Scored(Generic[_Text]):
    """One view of the audited records. `measured` holds an entry per record, and `completions` one per token.

    Imported records may come without `completions`, or without their text. `reading` names the texts if they are
    not the usual ones; see `Reading`.
    """

    view: View
    split: Split
    texts: Sequence[_Text]
    measured: Mapping[str, np.ndarray]
    has_text: bool = True
    reading: str = ""

    @property
    def subject(self) -> str:
        return f"{self.reading}_{self.view}" if self.reading else self.view

    @property
    def counts(self) -> np.ndarray:
        return self.measured["scored_tokens"]


def check_measured(views: Sequence[Scored]) -> None:
    """Refuses what the first pass shows to be no audit at all."""
    whole = views[-1]
    require((whole.counts[whole.split.member] > 0).any(), "no member has two tokens or more. Check the records' field.")
    require(
        not (whole.measured["largest_change"][whole.counts > 0] < _ROUNDING).all(),
        "the tuned model and the base give every token the same probability, so the tuning was not applied. Audit "
        "the weights from after tuning, with those from before as the base.",
    )
    check_finite(views)


def check_finite(views: Sequence[Scored]) -> None:
    for each in views:
        _require_finite(each, ["target_loss", "base_loss"], each.measured)


def build_language_report(
    views: Sequence[Scored],
    attacks: Sequence[str],
    assumptions: Sequence[Check],
    *,
    limits: Limits,
    span_tokens: int,
    notes: Sequence[str],
    provenance: Mapping[str, Any],
    dp: dict[str, Any] | None = None,
    candidates: int = 1,
    exposure: Sequence[Exposure] = (),
    settings: ReportSettings | None = None,
    other_readings: Sequence[Scored] = (),
    ended: Sequence[Scored] = (),
) -> Report:
    """`views` ends with the whole records. The `other_readings` of them get only the default attacks.

    `ended` are the `views` with their end tokens. They are judged too, and reported if they show more than the rest.
    """
    settings, split, every = settings or ReportSettings(), views[0].split, [*views, *other_readings]
    default_attacks = [name for name in attacks if name in TOKEN_ATTACKS] or list(TOKEN_ATTACKS)
    attack_scores = {each.subject: _attack_scores(each, default_attacks if each.reading else attacks) for each in every}
    recited = [_extraction(each, span_tokens) for each in every if "completions" in each.measured]
    blind = [finding for each in every if attack_scores[each.subject].two_sided for finding in _blind(each)]
    checks = [_check_scored(views), _check_learning(every), _check_attacks(attacks)]
    if split.member.all():
        detail = "There are no non-members, so no attack can be measured and only the extraction probe counts."
        checks.insert(0, Check("held_out", False, detail))
    else:
        checks += [check_split(blind)] if blind else []
        checks += [_check_near_copies(split, views[0].texts)] if views[0].has_text else []
    checks += [*assumptions, *(check_probe(recited) if recited else ()), *check_exposure(exposure)]
    subjects = [Subject(each.subject, "weights", 0, _perplexities(each), dp) for each in every]
    if dp:
        subjects = [
            replace(each, epsilon_bounds=epsilon_bounds(attack_scores[each.name], dp["delta"])) for each in subjects
        ]
        shown = [each.epsilon_bounds["one_run"] for each in subjects if each.epsilon_bounds]
        checks += [check_epsilon(dp["epsilon"], max(shown))] if shown else []

    def judged(subjects: Mapping[str, AttackScores]) -> Judgement:
        return judge(subjects, checks, limits, settings.rates(limits), recited, candidates)

    judgement = judged(attack_scores)
    # A chat's whole text has its end tokens already.
    ended = [each for each, usual in zip(ended, views, strict=False) if (each.counts != usual.counts).any()]
    if ended:
        with_ends = attack_scores | {each.subject: _attack_scores(each, default_attacks) for each in ended}
        if _shows_more(wider := judged(with_ends), judgement):
            attack_scores, judgement = with_ends, wider
            subjects += [Subject(each.subject, "weights", 0, _perplexities(each), dp) for each in ended]
        elif judgement.findings:
            checks.append(Check("end_token", True, "The end tokens were scored too, and show no further leak."))
    exposed = []
    for name, own in attack_scores.items():
        for strongest in strongest_first([each for each in judgement.findings if each.subject == name])[:1]:
            exposed += most_exposed(strongest, own, settings.most_exposed)
    return Report(
        **vars(judgement),
        kind="language_model",
        limits=limits,
        subjects=subjects,
        class_findings=[],
        most_exposed=exposed,
        checks=checks,
        notes=list(notes),
        provenance=with_versions(provenance, "transformers", "tokenizers"),
        blind_findings=blind,
        extraction=recited,
        candidates=candidates,
        exposure=list(exposure),
        next_steps=next_steps(judgement, checks, recited),
        _attack_scores=attack_scores,
    )


def _shows_more(wider: Judgement, usual: Judgement) -> bool:
    severity = ("pass", "inconclusive", "fail").index
    if severity(wider.verdict) > severity(usual.verdict):
        return True
    if not usual.findings:
        return False
    leaks = [abs(strongest_by_auc(each.findings).auc.value - 0.5) for each in (wider, usual)]
    return wider.verdict == usual.verdict and leaks[0] >= leaks[1] + _NOTABLE_AUC


def _attack_scores(scored: Scored, attacks: Sequence[str]) -> AttackScores:
    scores = {name: LANGUAGE_ATTACKS[name].score(scored.measured) for name in attacks}
    _require_finite(scored, attacks, scores)
    split, rows = scored.split, {name: values[None] for name, values in scores.items()}
    return AttackScores(rows, split.member[None], split.ids, split.groups, np.zeros(len(split.ids), bool)).of(
        scored.counts > 0
    )


def _require_finite(scored: Scored, names: Sequence[str], values: Mapping[str, np.ndarray]) -> None:
    for name in names:
        if (broken := ~np.isfinite(values[name]) & (scored.counts > 0)).any():
            raise DivergedError(
                f"{name} is NaN or infinite for {listing(scored.split.ids[broken])}. A model that has diverged is not "
                "a private one: check the weights."
            )


def _extraction(scored: Scored, span_tokens: int) -> Extraction:
    flags = split_by_text(scored.measured["completions"], scored.texts)
    tokens = [text.ids[1:][text.scored(scored.view)] for text in scored.texts]
    found = extraction.probe(tokens, flags, scored.measured["span"], scored.split.member)
    return count_extraction(scored.subject, found, scored.split.member, scored.split.ids, span_tokens)


def _blind(scored: Scored) -> list[BlindFinding]:
    kept, split = np.flatnonzero(scored.counts), scored.split
    texts = [scored.texts[each].scored_text(scored.view) for each in kept.tolist()] if scored.has_text else None
    base_loss = scored.measured["base_loss"][kept]
    return blind_findings(scored.subject, texts, scored.counts[kept], base_loss, split.member[kept], split.groups[kept])


def _perplexities(scored: Scored) -> dict[str, float | None]:
    def perplexity(model: str, side: bool) -> float | None:
        kept = (scored.split.member == side) & (scored.counts > 0)
        losses, counts = scored.measured[f"{model}_loss"][kept], scored.counts[kept]
        return math.exp(min(np.average(losses, weights=counts), 700)) if kept.any() else None

    return {
        "perplexity": perplexity("target", False),
        "base_perplexity": perplexity("base", False),
        "member_perplexity": perplexity("target", True),
    }


def _check_scored(views: Sequence[Scored]) -> Check:
    split, unscored = views[0].split, np.any([each.counts == 0 for each in views], axis=0)
    if not unscored.any():
        return Check("scored", True, "Every record has a score.")
    few = few_on_each_side(unscored, split.member)
    what = "no token of an answer" if len(views) > 1 else "no token"
    detail = f"{unscored.sum():,} of {len(unscored):,} records have {what} to score ({listing(split.ids[unscored])})"
    return Check("scored", few, f"{detail}." if few else f"{detail}, which is over 5% of a side.", limits_a_pass=True)


def _check_learning(views: Sequence[Scored]) -> Check:
    """Tuning on answers alone may well raise the loss of whole records, so one view is enough."""
    falls = {}
    for each in views:
        kept = each.split.member & (each.counts > 0)
        fall = each.measured["base_loss"][kept] - each.measured["target_loss"][kept]
        if len(fall) > 1:
            noise = special.stdtrit(len(fall) - 1, 0.999) * fall.std(ddof=1) / math.sqrt(len(fall))
            falls[each.subject] = (bool(fall.mean() > max(noise, _ROUNDING)), float(fall.mean()))
    view = max(falls, key=lambda each: falls[each], default=views[0].view)
    lowered, fall = falls.get(view, (False, 0.0))
    if lowered:
        return Check(
            "learning", True, f"Tuning lowered the members' loss by {fall:.3g} nats a token on {SUBJECTS[view]}."
        )
    detail = (
        f"The tuned model's loss on the members is not clearly below the base's (a change of {-fall:+.3g} nats a "
        "token). That points to a wrong base, wrong members or a wrong template."
    )
    return Check("learning", False, detail)


def _check_attacks(names: Sequence[str]) -> Check:
    if absent := [name for name in TOKEN_ATTACKS if name not in names]:
        return Check("attacks", False, f"A pass needs every default attack. These did not run: {listing(absent, 10)}.")
    return Check("attacks", True, "Every default attack was run.")


def _check_near_copies(split: Split, texts: Sequence[Tokenized]) -> Check:
    near = near_copies([record.written for record in split.records], split.member)
    # Records that differ only past the cut are the same to the models.
    kept = np.array([hash(text.ids.tobytes()) for text in texts])
    near |= on_both_sides(kept, split.member) & [text.cut for text in texts]
    few = few_on_each_side(near, split.member)
    which = f" ({listing(split.ids[near & ~split.member])})" if near.any() else ""
    detail = (
        f"{(near & split.member).sum():,} members and {(near & ~split.member).sum():,} non-members{which} have a near "
        "copy on the other side."
    )
    return Check("near_copies", few, detail if few else f"{detail} That is over 5% of a side, and hides a leak.")
