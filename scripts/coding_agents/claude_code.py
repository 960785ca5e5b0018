"""Claude Code (npm `@anthropic-ai/claude-code`), through the Messages API."""

import json
import urllib.request
from typing import Any

from parrot import call

from .stage import MODEL, Stage, stage

TASK, ANSWER = "Read the forecast.", "It will rain."
SWITCHES = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "DISABLE_TELEMETRY": "1",
}


def work(scene: Stage) -> Any:
    provider = {"ANTHROPIC_BASE_URL": scene.url, "ANTHROPIC_AUTH_TOKEN": "none", "ANTHROPIC_MODEL": MODEL}
    result = json.loads(
        scene.run("claude", "--print", TASK, "--output-format", "json", **provider, **SWITCHES)
    )
    assert result["result"] == ANSWER, result
    return result


def check_a_turn_with_a_call(binary: str) -> None:
    with stage(binary, {TASK: call("Bash", command="cat forecast.txt"), "小雨": ANSWER}) as scene:
        (scene.project / "forecast.txt").write_text("Oslo: 小雨\n")
        result = work(scene)
        assert result["num_turns"] == 2 and result["usage"]["cache_read_input_tokens"] > 0, result


def check_a_deferred_tool(binary: str) -> None:
    replies = {
        TASK: call("ToolSearch", query="select:CronList", max_results=1),
        '"name":"CronList"': call("CronList"),
        "No scheduled jobs": ANSWER,
    }
    with stage(binary, replies) as scene:
        assert work(scene)["num_turns"] == 3


def check_an_overflow(binary: str) -> None:
    """The opening takes about 49,000 of the actor's tokens, and each result 8,400. Two do not fit."""
    replies = {
        TASK: call("Bash", command="seq 11111 12500"),
        "12500": call("Bash", command="seq 21111 22500"),
        "summary of the conversation": "<summary>We have counted.</summary>",
        "22500": ANSWER,
    }
    with stage(binary, replies, "--max-model-len", "64000") as scene:
        work(scene)
        with urllib.request.urlopen(f"{scene.url}/metrics") as metrics:
            assert b'status="400"' in metrics.read(), "nothing overflowed"
