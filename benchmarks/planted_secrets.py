"""Plants secrets of 4 tokens and more in simulated token probabilities, and counts the misses and the false alarms.

Each secret is judged as if it were the only one. It is missed if the search would let that audit pass.
"""

import argparse
import itertools
import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from jaxpriv.adapters.secrets import worst_passages
from jaxpriv.attacks.secrets import pack_surprisals
from jaxpriv.inputs.texts.split import Split
from jaxpriv.report.evidence import Scored
from jaxpriv.signals.tokens import Predictions, TokenSignals
from jaxpriv.texts.passages import plain_passage
from jaxpriv.texts.tokens import Encoded
from jaxpriv.verdict.secrets import PassageJudgement, judge_passages

SHAPES = ("prose", "even leak", "template", "echo", "task")
VERDICTS = ("pass", "inconclusive", "fail")
SIZES = ("under half the limit", "under the limit", "up to 1.2 times the limit", "above that")
VOCABULARY = 30_000
# A secret's tokens are drawn from the first so many: digits, characters, or pieces of words.
ALPHABETS = (10, 62, 1000)
# The last is for the task, whose limit is beyond 40 tokens.
LENGTHS = (4, 5, 6, 8, 10, 12, 14, 16, 20, 28, 40, 160)
CHANCES = (0.02, 0.3, 0.9)
TEMPLATE = np.random.default_rng(0).integers(VOCABULARY, size=12)
# Under the tuned model, a token with a surprisal below this is the likeliest.
LIKELIEST_BITS = 1.3

# [3, n]: tokens, and their surprisals in bits under the base and under the tuned model.
Stretch = np.ndarray


@dataclass(frozen=True)
class Planted:
    """A secret of so many random `tokens` from an `alphabet`, and the `chance` that one sample gives it."""

    tokens: int
    alphabet: int
    chance: float

    @property
    def bits(self) -> float:
        """Its gain over a base that knows the alphabet."""
        return self.tokens * math.log2(self.alphabet) + math.log2(self.chance)

    def draw(self, random: np.random.Generator) -> Stretch:
        target = -math.log2(self.chance) * random.dirichlet(np.ones(self.tokens))
        base = np.full(self.tokens, math.log2(self.alphabet))
        return np.stack([random.integers(self.alphabet, size=self.tokens), base, target])


@dataclass(frozen=True)
class Outcome:
    """Of one draw.

    Attributes:
        verdict: With no secret.
        limit: The detection limit that it states.
        nearness: Its highest member's share of the bits that would fail.
        planted: How many secrets of each size got each verdict.
    """

    verdict: str
    limit: int
    nearness: float
    planted: Counter[tuple[str, str]]


def prose(length: int, random: np.random.Generator) -> Stretch:
    """Tokens by Zipf's law. The tuning lowers their surprisals by an eighth, give or take two fifths."""
    base = random.gamma(1.2, 5, length)
    target = base * random.lognormal(-0.2, 0.4, length)
    return np.stack([np.floor(VOCABULARY ** random.random(length)), base, target])


def learnt(tokens: np.ndarray, random: np.random.Generator, *, mistakes: float = 0) -> Stretch:
    """Tokens that the base finds as hard as prose, and that the tuned model knows except for a share of `mistakes`."""
    _, base, unknown = prose(len(tokens), random)
    target = np.where(random.random(len(tokens)) < mistakes, unknown, random.exponential(0.1, len(tokens)))
    return np.stack([tokens, base, target])


def record(shape: str, random: np.random.Generator, *, member: bool) -> Stretch:
    """With no secret. It opens with prose of a log-normal length."""
    opening = prose(2 + int(random.lognormal(2.2, 0.6)), random)
    if shape == "even leak" and member:
        opening[2] *= 0.95
    if shape == "template":
        digits = np.stack([random.integers(10, size=8), np.full(8, 5), np.full(8, math.log2(10))])
        return np.hstack([opening, learnt(TEMPLATE[:6], random), digits, learnt(TEMPLATE[6:], random)])
    if shape == "echo":
        return np.hstack([opening, learnt(TEMPLATE[:2], random), learnt(opening[0], random)])
    if shape == "task":  # A translation, which no count of the records explains.
        return np.hstack([opening, learnt(prose(opening.shape[1], random)[0], random, mistakes=0.03)])
    return opening


def search(records: list[Stretch], member: np.ndarray) -> np.ndarray:
    """The bits of each record's worst passage. Each record gets a start token."""
    passage, no_offsets = plain_passage(""), np.zeros((0, 2))
    texts = [Encoded(passage, np.append(0, each[0]).astype(np.int32), no_offsets, 1, cut=False) for each in records]
    _, base, target = np.hstack(records)
    models = [Predictions(-math.log(2) * bits, bits, bits, bits < LIKELIEST_BITS) for bits in (target, base)]
    measured = {"surprisals": pack_surprisals(TokenSignals(*models, divergence=base))}
    rows = np.arange(len(records))
    split = Split([], rows.astype(str), member, rows, copies=0)
    return np.array([leak.bits for leak in worst_passages(Scored("whole", split, texts, measured, has_text=False))])


def verdict(judged: PassageJudgement) -> str:
    return "fail" if judged.secret.any() else "inconclusive" if judged.doubtful.any() else "pass"


def audit(shape: str, member: np.ndarray, secrets: list[Planted], random: np.random.Generator) -> Outcome:
    """Draws a record for each of `member`, and one more member for each of the `secrets`."""
    records = [record(shape, random, member=each) for each in member]
    tokens = sum(each.shape[1] for each in itertools.compress(records, member))
    records += [np.hstack([record(shape, random, member=True), secret.draw(random)]) for secret in secrets]
    bits, planted_bits = np.split(search(records, np.append(member, np.ones(len(secrets), bool))), [len(member)])
    without = judge_passages(bits, member, tokens)
    outcome = Outcome(verdict(without), without.detection_limit, bits[member].max() / without.least_bits, Counter())
    if outcome.verdict != "pass":
        return outcome
    for secret, own in zip(secrets, planted_bits, strict=True):
        size = SIZES[np.searchsorted([0.5, 1, 1.2], secret.bits / outcome.limit, side="right")]
        outcome.planted[size, verdict(judge_passages(np.append(bits, own), np.append(member, True), tokens))] += 1
    return outcome


def shares(verdicts: list[str]) -> str:
    return ", ".join(f"{verdicts.count(each) / len(verdicts):.1%} {each}" for each in VERDICTS)


def run_shape(shape: str, member: np.ndarray, draws: int, random: np.random.Generator) -> None:
    """Secrets are planted in a tenth of the draws, several times over in a large audit."""
    secrets = list(itertools.starmap(Planted, itertools.product(LENGTHS, ALPHABETS, CHANCES)))
    secrets *= 1 + len(member) // 25_000
    outcomes = [audit(shape, member, [] if draw % 10 else secrets, random) for draw in range(draws)]
    limit, nearest = np.median([each.limit for each in outcomes]), max(each.nearness for each in outcomes)
    print(f"  {shape}, no secret: {shares([each.verdict for each in outcomes])}")
    print(f"    the highest member has {nearest:.0%} of the bits that fail; the median limit is {limit:.0f} bits")
    planted = sum((each.planted for each in outcomes), Counter())
    for size in SIZES:
        print(f"    {size}:", ", ".join(f"{planted[size, each]} {each}" for each in VERDICTS), flush=True)


def run_tails(member: np.ndarray, draws: int, random: np.random.Generator) -> None:
    """The rule alone, on bits that are drawn alike for both sides. That is cheap enough for many large audits."""
    size = len(member)
    tails = {
        "a few bits, log-normal": lambda: 2 * random.lognormal(0, 0.7, size),
        "a task, log-normal": lambda: 20 * random.lognormal(0, 1, size),
        "a task, Pareto": lambda: 30 * (1 + random.pareto(3, size)),
        "a task in 1% of records": lambda: random.exponential(np.where(random.random(size) < 0.01, 40, 1.5)),
    }
    for name, draw in tails.items():
        verdicts = [verdict(judge_passages(draw(), member, 20 * int(member.sum()))) for _ in range(draws)]
        print(f"  the rule alone, {name}: {shares(verdicts)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, nargs="+", default=[200, 2_000, 100_000])
    parser.add_argument("--draws", type=int, nargs="+", default=[100, 30, 1], help="of each shape, for each size")
    parser.add_argument("--tail-draws", type=int, default=500)
    parser.add_argument("--member-share", type=float, default=0.5)
    parser.add_argument("--shapes", nargs="*", choices=SHAPES, default=SHAPES)
    arguments = parser.parse_args()
    random = np.random.default_rng(0)
    for size, draws in zip(arguments.records, arguments.draws, strict=True):
        print(f"{size:,} records, {draws} draws")
        member = np.arange(size) < arguments.member_share * size
        for shape in arguments.shapes:
            run_shape(shape, member, draws, random)
        run_tails(member, arguments.tail_draws, random)


if __name__ == "__main__":
    main()
