"""lm-evaluation-harness, on the small tasks in `task/`, against what it gave through Transformers.

`scripts/references/harness_scores.py` records that.
"""

import json
import os
import tempfile
from pathlib import Path
from statistics import mean
from typing import Any

from .common import KEY, MODEL

TASK = Path(__file__).parent / "task"
RECORD = TASK / "transformers.json"
TOLERANCE = 0.01


def evaluate(backend: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """The accuracies, the log-likelihood of every choice, and the written answers."""
    with tempfile.TemporaryDirectory() as cache:
        # The libraries read these as they are imported.
        os.environ |= {"HF_DATASETS_CACHE": cache, "HF_UPDATE_DOWNLOAD_COUNTS": "0", "TQDM_DISABLE": "1"}
        import lm_eval
        from lm_eval.tasks import TaskManager

        data = {
            "dataset_path": "json",
            "dataset_kwargs": {"data_files": {"test": str(TASK / "questions.jsonl")}},
        }
        asking = {**data, "test_split": "test", "doc_to_text": "Question: {{question}}\nAnswer:"}
        choosing = {"output_type": "multiple_choice", "doc_to_choice": "choices", "doc_to_target": "answer"}
        writing = {
            "output_type": "generate_until",
            "doc_to_target": "{{choices[answer]}}",
            "generation_kwargs": {"until": ["\n", "."], "max_gen_toks": 6, "do_sample": False},
            "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
        }
        tasks = [{"task": "choose", **asking, **choosing}, {"task": "write", **asking, **writing}]
        manager = TaskManager(include_defaults=False)
        run: Any = lm_eval.simple_evaluate(
            backend, arguments, tasks=tasks, task_manager=manager, bootstrap_iters=0
        )
    samples = {
        task: sorted(run["samples"][task], key=lambda sample: sample["doc_id"]) for task in run["samples"]
    }
    return {
        "accuracy": {name: run["results"]["choose"][f"{name},none"] for name in ("acc", "acc_norm")},
        "loglikelihoods": [
            round(score, 5) for sample in samples["choose"] for score, _ in sample["filtered_resps"]
        ],
        "answers": [sample["filtered_resps"][0] for sample in samples["write"]],
    }


def check_scores(url: str) -> None:
    os.environ["OPENAI_API_KEY"] = KEY
    arguments = {"model": MODEL, "base_url": f"{url}/v1/completions", "tokenizer_backend": "huggingface"}
    ours = evaluate("local-completions", {**arguments, "batch_size": 16})
    theirs = json.loads(RECORD.read_text())
    assert (ours["accuracy"], ours["answers"]) == (theirs["accuracy"], theirs["answers"]), ours
    pairs = zip(ours["loglikelihoods"], theirs["loglikelihoods"], strict=True)
    shares = [abs(own / other - 1) for own, other in pairs]
    print(f"{ours['accuracy']}; log-likelihoods are off by {mean(shares):.2%}, at worst {max(shares):.2%}")
    assert max(shares) < TOLERANCE
