"""Claude Code (npm `@anthropic-ai/claude-code`), through the Messages API."""

import json

from parrot import call

from .stage import MODEL, stage

TASK, ANSWER = "Read the forecast.", "It will rain."
SWITCHES = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "DISABLE_TELEMETRY": "1",
}


def check_a_turn_with_a_call(binary: str) -> None:
    replies = {TASK: call("Bash", command="cat forecast.txt"), "小雨": ANSWER}
    with stage(binary, replies) as scene:
        (scene.project / "forecast.txt").write_text("Oslo: 小雨\n")
        provider = {"ANTHROPIC_BASE_URL": scene.url, "ANTHROPIC_AUTH_TOKEN": "none", "ANTHROPIC_MODEL": MODEL}
        output = scene.run("claude", "--print", TASK, "--output-format", "json", **provider, **SWITCHES)
        result = json.loads(output)
        assert (result["result"], result["num_turns"]) == (ANSWER, 2), result
        assert result["usage"]["cache_read_input_tokens"] > 0, result
