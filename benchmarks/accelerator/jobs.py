"""The table of jobs, and how far each may differ from the CPU's answer. docs/accelerators.md gives the reasons."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Job:
    """A row of the table.

    Attributes:
        function: Does the work in the empty folder that it is given, and returns its answer's parts by name.
        float32: The largest difference allowed when the device multiplies in float32.
        default: The same at an accelerator's default precision, which is TF32 or bfloat16.
    """

    function: str
    float32: float = 0.01
    default: float = 0.1


JOBS = {
    "mlp": Job("classifier_jobs:mlp"),
    "cnn": Job("classifier_jobs:cnn"),
    "dp-mlp": Job("classifier_jobs:private_mlp"),
    "dp-cnn": Job("classifier_jobs:private_cnn"),
    "cwrf": Job("classifier_jobs:cwrf"),
    "pve": Job("classifier_jobs:weight_scores"),
    "adapter": Job("language_jobs:adapter_audit", 0.001, 0.001),
    "lora": Job("language_jobs:tuning"),
    "lora-bfloat16": Job("language_jobs:bfloat16_tuning", 0.2, 0.2),
    "dp-lora": Job("language_jobs:private_tuning"),
    "recover": Job("language_jobs:recovery", 0.05, 0.05),
    # Last, since it compiles for longest.
    "resnet": Job("classifier_jobs:resnet"),
}
