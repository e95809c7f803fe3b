"""Settings that must be in place before JAX starts, for tests and doctests alike."""

import atexit
import gc
import os
import shutil
import tempfile
from importlib.metadata import version

from hypothesis import settings

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"
if version("jaxlib").startswith("0.10."):  # XLA aborts on a flag that it does not know.
    # These take a third off the time that the tests spend compiling.
    os.environ["XLA_FLAGS"] = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
if "PYTEST_XDIST_WORKER" not in os.environ:  # Workers, and the commands that tests start, share what they compile.
    os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp()
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    atexit.register(shutil.rmtree, os.environ["JAX_COMPILATION_CACHE_DIR"], ignore_errors=True)
gc.set_threshold(50_000)
# They need the extra `torch`, so parity/ tests them.
collect_ignore_glob = [
    "jaxpriv/*/pytorch*",
    "jaxpriv/*/engines/encoder_decoder.py",
    *(f"jaxpriv/text_classifiers/{name}.py" for name in ("audit", "inputs", "measuring")),
]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
