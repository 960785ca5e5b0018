"""Checks the samples of `cargo bench --bench schemas` with the jsonschema package.

Usage: python scripts/validate_samples.py SAMPLES.jsonl
"""

import json
import sys
from decimal import Decimal, InvalidOperation
from pathlib import Path

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for


def exact(number: str) -> Decimal:
    """A float would round a number onto its bound or off its multiple."""
    try:
        return Decimal(number)
    except InvalidOperation:  # The exponent is too large even for a decimal.
        return Decimal(float(number))


def fault(line: str) -> str | None:
    """What is wrong with one sample, if anything."""
    sample = json.loads(line, parse_float=exact)
    try:
        instance = json.loads(sample["output"], parse_float=exact)
    except ValueError as error:
        return f"{sample['name']}: not JSON: {error}"
    validator = validator_for(sample["schema"], default=Draft202012Validator)
    checker = validator(sample["schema"], format_checker=validator.FORMAT_CHECKER)
    violation = best_match(checker.iter_errors(instance))
    return f"{sample['name']}: {violation.json_path}: {violation.message}" if violation else None


def main() -> int:
    if len(sys.argv) != 2:
        print(__doc__, file=sys.stderr)
        return 2
    with Path(sys.argv[1]).open(encoding="utf-8") as lines:
        results = [fault(line) for line in lines]
    faults = [result for result in results if result]
    print(*faults, f"{len(results) - len(faults)} of {len(results)} samples are valid", sep="\n")
    return 1 if faults or not results else 0


if __name__ == "__main__":
    sys.exit(main())
