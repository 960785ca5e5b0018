"""Records what lm-evaluation-harness gives for the default model through Transformers, in f32.

Needs torch, transformers, accelerate, pydantic and lm-eval.
From `scripts/`: python -m references.harness_scores
"""

import json

from clients.common import MODEL
from clients.harness import RECORD, evaluate

if __name__ == "__main__":
    results = evaluate("hf", {"pretrained": MODEL, "dtype": "float32", "device": "cpu", "batch_size": 8})
    RECORD.write_text(json.dumps(results) + "\n")
    print(results["accuracy"])
