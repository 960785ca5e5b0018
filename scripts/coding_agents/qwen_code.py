"""Qwen Code (npm `@qwen-code/qwen-code`), through Chat Completions."""

import json

from parrot import call

from .stage import MODEL, stage

TASK, ANSWER = "Read the forecast.", "It will rain."
SETTINGS = {
    "general": {"enableAutoUpdate": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
}


def check_a_turn_with_a_call(binary: str) -> None:
    with stage(
        binary, {TASK: call("run_shell_command", command="cat forecast.txt"), "小雨": ANSWER}
    ) as scene:
        scene.write(".qwen/settings.json", json.dumps(SETTINGS))
        (scene.project / "forecast.txt").write_text("Oslo: 小雨\n")
        provider = {"OPENAI_BASE_URL": f"{scene.url}/v1", "OPENAI_API_KEY": "none", "OPENAI_MODEL": MODEL}
        output = scene.run("qwen", "--auth-type", "openai", "--approval-mode", "yolo", TASK, **provider)
        assert output.strip() == ANSWER, output
