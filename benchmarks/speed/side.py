"""The process that holds one side of a row, so that its memory and threads are its own.

A side is a function of the row's folder that prepares its work, and returns a function that does it once. That
returns the answer, or a function that computes it off the clock.
"""

import json
import os
import pkgutil
import sys
from pathlib import Path

import numpy as np

# Long training magnifies rounding, so the rows on steps compare the weights after this many.
COMPARED_STEPS = 10


def main() -> None:
    function, folder, options, answer_file, core = json.loads(sys.argv[1])
    if core is not None and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[core]])
    # A line on standard output says that a round is done, so nothing else may print there.
    signals, sys.stdout = sys.stdout, sys.stderr
    run = pkgutil.resolve_name(function)(Path(folder), **options)
    answer = None
    for _ in sys.stdin:
        result = run()
        if answer is None:
            answer = result
        print(file=signals, flush=True)
    np.save(answer_file, np.asarray(answer() if callable(answer) else answer))


if __name__ == "__main__":
    main()
