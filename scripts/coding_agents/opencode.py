"""opencode (npm `opencode-ai`), through Chat Completions."""

import json

from parrot import call

from .stage import MODEL, stage

TASK, ANSWER = "Read the forecast.", "It will rain."
SWITCHES = ["AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD"]


def check_a_turn_with_a_call(binary: str) -> None:
    replies = {TASK: call("read", filePath="forecast.txt"), "小雨": ANSWER}
    with stage(binary, replies) as scene:
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{scene.url}/v1"},
            "models": {MODEL: {"limit": {"context": 131072, "output": 4096}}},
        }
        settings = {
            "provider": {"sconce": provider},
            "model": f"sconce/{MODEL}",
            "enabled_providers": ["sconce"],
            "share": "disabled",
        }
        scene.write(".config/opencode/opencode.json", json.dumps(settings))
        (scene.project / "forecast.txt").write_text("Oslo: 小雨\n")
        output = scene.run("opencode", "run", TASK, **{f"OPENCODE_DISABLE_{name}": "1" for name in SWITCHES})
        assert output.strip() == ANSWER, output
