"""What to do after an adapter's audit."""

from collections.abc import Sequence

from jaxpriv.report.checks import Check
from jaxpriv.report.extraction import Extraction
from jaxpriv.report.verdict import Judgement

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
    "cut": "Give as --max-tokens the length at which the tuning cut records. If it split them, split them likewise.",
    "prompt": "Give the tuning's template as --chat-template, or save the records as prompt and completion.",
    "attacks": "Run the default attacks as well: leave --attacks out, or add `default` to it.",
    "tuned_base": "Tune from the original base. If this one learnt only public data, remove its jaxpriv.json.",
    "release": "Remove jaxpriv.json from the weights' folder, or restore the weights that it describes.",
    "claim": "Give the members with the groups of the tuning. If the claim is at fault, tune again by group, or "
    "remove jaxpriv.json and publish no guarantee.",
    "epsilon": "Publish no guarantee: the tuning cannot have run as its claim says.",
    "exposure": "A secret that occurs as often in your records may be guessed too. Remove secrets, or use DP-SGD.",
    "in_context": "Keep the prompt private, or use examples that may be published.",
}


def next_steps(judgement: Judgement, checks: Sequence[Check], extraction: Sequence[Extraction]) -> list[str]:
    if judgement.verdict == "pass":
        return list(_AFTER_A_PASS)
    steps = list(_AFTER_A_FAIL) if judgement.verdict == "fail" else ["Hold the release: inconclusive is not a pass."]
    if any(each.ids for each in extraction):
        repeats = " Some of their passages repeat in the training set: remove the repeats, and tune again."
        repeated = any(each.members.repeated for each in extraction)
        steps.insert(1, "Read the recited records; --show-text shows the passages." + (repeats if repeated else ""))
    if judgement.verdict == "inconclusive":
        steps += [_REMEDIES[check.name] for check in checks if not check.passed]
    if needed := judgement.records_needed:
        steps.append(
            f"Audit about {needed.members:,} members and {needed.non_members:,} non-members. If you have fewer, you "
            "may set weaker limits, such as --max-tpr 20%@5%; the verdict then names them."
        )
    return steps
