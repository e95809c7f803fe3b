"""Dividing a sweep among workers that share its folder."""

import re
from dataclasses import dataclass, replace

from jaxpriv.errors import InputError
from jaxpriv.sweep.plan import ModelRequest, Sweep


@dataclass(frozen=True)
class Shard:
    """Every `count`-th model. Those that only the reporting process can use are left out, unless this one `reports`."""

    index: int
    count: int
    reports: bool = False

    def of(self, sweep: Sweep) -> Sweep:
        def is_own(request: ModelRequest) -> bool:
            if request.job.secret or not sweep.is_repeatable(request.stage):
                return self.reports
            return request.job.index % self.count == self.index

        return replace(sweep, requests=[request for request in sweep.requests if is_own(request)])


def parse_shard(text: str) -> Shard:
    found = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", str(text), re.ASCII)
    if not found or int(found[1]) >= int(found[2]):
        raise InputError(f"--shard is '{text}'. Give I/N, where I counts from 0 to N - 1: 0/3, 1/3 or 2/3 of three.")
    return Shard(int(found[1]), int(found[2]))
