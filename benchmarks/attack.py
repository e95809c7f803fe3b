"""Time and peak memory of the whole `jaxpriv attack` command on 256 shadows and 10 classes, by number of records."""

import argparse
import statistics
import tempfile
import zipfile
from pathlib import Path

import numpy as np

import jaxpriv
from benchmarks.commands import peak_bytes
from benchmarks.timing import interleave, ratio

SHADOWS, CLASSES = 256, 10


def write_outputs(path: Path, records: int) -> None:
    """Writes one shadow at a time, since the largest file may not fit in memory."""
    random = np.random.default_rng(0)
    table = jaxpriv.plan(records, SHADOWS + 2, population=0.1)
    member, labels = table["shadow_member"], random.integers(CLASSES, size=records)
    ease = random.normal(2, 1, records)

    def logits(trained: np.ndarray) -> np.ndarray:
        values = random.standard_normal((records, CLASSES), np.float32)
        values[np.arange(records), labels] += ease + 0.5 * trained
        return values

    arrays = {"labels": labels, "member": member[0], "shadow_member": member[2:], "population": table["population"]}
    np.savez(path, target_logits=logits(member[0]), **arrays)
    with zipfile.ZipFile(path, "a") as archive, archive.open("shadow_logits.npy", "w", force_zip64=True) as stream:
        header = {"descr": "<f4", "fortran_order": False, "shape": (SHADOWS, records, CLASSES)}
        np.lib.format.write_array_header_1_0(stream, header)
        for trained in member[2:]:
            stream.write(logits(trained).tobytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, nargs="+", default=[5_000, 50_000])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    peaks = {}
    with tempfile.TemporaryDirectory() as folder:

        def run(records: int) -> None:
            peaks[records] = peak_bytes(["attack", f"{folder}/{records}.npz", "--out", f"{folder}/out"]) / 2**30

        for records in arguments.records:
            write_outputs(Path(folder, f"{records}.npz"), records)
        seconds = interleave({str(n): lambda n=n: run(n) for n in arguments.records}, arguments.rounds)
    previous = None
    for records in arguments.records:
        taken = seconds[str(records)]
        growth = f", {ratio(taken, previous)} the time of the row above" if previous else ""
        print(f"{records:,} records: {statistics.median(taken):.1f} s, {peaks[records]:.2f} GiB{growth}")
        previous = taken
    print("The targets: 20 s and 3 GiB at 50,000 records, and 12x the time for 10x the records")


if __name__ == "__main__":
    main()
