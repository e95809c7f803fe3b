"""The process in which `GateCallback` has a checkpoint audited. It reads `audit_adapter`'s arguments as JSON."""

import json
import signal
import sys

import jaxpriv
from jaxpriv.cli.programs import keep_compiled_programs
from jaxpriv.errors import InputError
from jaxpriv.stopping import exit_by_unwinding


def main() -> None:
    """Ends its output with one line of JSON: why the audit was refused, or null."""
    signal.signal(signal.SIGTERM, exit_by_unwinding)
    keep_compiled_programs()
    refusal = None
    try:
        jaxpriv.audit_adapter(**json.load(sys.stdin))
    except InputError as error:
        refusal = str(error)
    print(f"\n{json.dumps(refusal)}")


if __name__ == "__main__":
    main()
