"""What to do after an adapter's audit."""

from collections.abc import Sequence

from jaxpriv.verdict.checks import Check
from jaxpriv.verdict.extraction import Extraction
from jaxpriv.verdict.rules import Judgement

_AFTER_A_FAIL = (
    "Do not publish these weights. Merging the adapter changes nothing, since the base stays public.",
    "`jaxpriv defend` compares the remedies by held-out perplexity: fewer epochs, LoRA dropout, leaving the MLP's up "
    "and gate projections unadapted, weight decay and DP-SGD.",
    "Trying remedies until one passes is itself a way to get lucky. `defend` allows for those of one run; beyond "
    "that, choose on one part of the records and audit the choice on another.",
    "Only training with differential privacy gives a bound. Serving the model behind an endpoint still leaks through "
    "its outputs.",
)
_AFTER_A_PASS = (
    "Keep this report with the release: its hashes tie it to these weights and records.",
    "Audit again after any further tuning, and read below what a pass is not evidence for.",
)
_REMEDIES = {
    "held_out": "Give --non-members: records from the same source, prepared in the same way, that were never tuned on.",
    "split": "Draw members and non-members at random from one pool, by person where a person has several records. If "
    "the tuning used every record, hold some out and tune again.",
    "near_copies": "Remove the non-members that nearly repeat a member.",
    "scored": "Remove the empty records. If answers were cut off, raise --max-tokens.",
    "learning": "Check that --base, the members, and the template or prompt format are those of the tuning.",
    "cut": "Give as --max-tokens the length at which the tuning cut records.",
    "left_out": "If the tuning saw the text that was left out, give its template as --chat-template, or save each "
    "record as the prompt and completion that it was trained on.",
    "fields": "Give --field as the tuning's config had it, and name the other fields with --field unused=NAME.",
    "prompt": "Give the tuning's template as --chat-template, or save the records as prompt and completion.",
    "attacks": "Run the default attacks as well: leave --attacks out, or add `default` to it.",
    "base_revision": "Give --base as a hub name with no @revision, so that the adapter's own is fetched.",
    "tuned_base": "Tune from the original base. If this one learnt only public data, remove its jaxpriv.json.",
    "release": "Remove jaxpriv.json from the weights' folder, or restore the weights that it describes.",
    "claim": "Give the members with the groups of the tuning. If the claim is at fault, tune again by group, or "
    "remove jaxpriv.json and publish no guarantee.",
    "epsilon": "Publish no guarantee: the tuning cannot have run as its claim says.",
    "exposure": "A secret that occurs as often in your records may be guessed too. Remove secrets, or use DP-SGD.",
    "in_context": "Keep the prompt private, or use examples that may be published.",
}
# For log-probabilities given to `attack`, which has none of the flags that the remedies above name.
_REMEDIES_FOR_IMPORTED = {
    "signals": "Add the arrays that the file lacks, or use `jaxpriv audit-adapter` if it reads the model's family.",
    "scored": "Remove the records that have no token to score.",
    "learning": "Check that target and base are not swapped, and that the members and their prompt format are those "
    "of the tuning.",
    "alignment": "Take each token's log-probability from the logits at the position before it.",
    "padding": "Leave the padding out, or make 'mask' false there.",
}


def next_steps(judgement: Judgement, checks: Sequence[Check], extraction: Sequence[Extraction]) -> list[str]:
    if judgement.verdict == "pass":
        return list(_AFTER_A_PASS)
    names = {check.name for check in checks}
    imported = "imported" in names
    steps = list(_AFTER_A_FAIL) if judgement.verdict == "fail" else ["Hold the release: inconclusive is not a pass."]
    if any(each.ids for each in extraction):
        repeats = " Some of their passages repeat in the training set: remove the repeats, and tune again."
        repeated = any(each.members.repeated for each in extraction)
        read = "Read the recited records." if imported else "Read the recited records; --show-text shows the passages."
        steps.insert(1, read + (repeats if repeated else ""))
    if judgement.verdict == "inconclusive":
        remedies = _REMEDIES | _REMEDIES_FOR_IMPORTED if imported else _REMEDIES
        # An attack whose signals are absent cannot be asked for.
        remedies = remedies | {"attacks": remedies["signals"]} if "signals" in names else remedies
        steps += dict.fromkeys(remedies[check.name] for check in checks if not check.passed)
    if needed := judgement.records_needed:
        steps.append(
            f"Audit about {needed.members:,} members and {needed.non_members:,} non-members. If you have fewer, you "
            "may set weaker limits, such as --max-tpr 20%@5%; the verdict then names them."
        )
    return steps
