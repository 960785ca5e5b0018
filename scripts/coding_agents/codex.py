"""Codex CLI. The tools that it offers depend on the model's name, so each kind of name has a check.

Each reply's cue is something that only the result of the call before it has.
"""

import json
from typing import Any

from parrot import call

from .stage import MODEL, Stage, stage

SETTINGS = """
model_provider = "sconce"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel = { exporter = "none", metrics_exporter = "none", trace_exporter = "none" }
features = { apps = false, plugins = false }

[model_providers.sconce]
name = "Sconce"
base_url = "URL/v1"
wire_api = "responses"
"""
# What the pinned version asks for when no model is set.
DEFAULT_MODEL = "gpt-6.3-astra"
TASK = "Translate the forecast."
BEFORE, AFTER = 'Oslo: "drizzle"\n', 'Oslo: "小雨"\n'
PATCH = f"*** Begin Patch\n*** Update File: forecast.txt\n@@\n-{BEFORE}+{AFTER}*** End Patch\n"
READ = "cat forecast.txt"
ANSWER = "It is translated."


def translate(scene: Stage, *flags: str) -> None:
    scene.write(".codex/config.toml", SETTINGS.replace("URL", scene.url))
    forecast = scene.project / "forecast.txt"
    forecast.write_text(BEFORE)
    options = ["--json", "--skip-git-repo-check", "--sandbox", "workspace-write", *flags]
    events: list[Any] = [json.loads(line) for line in scene.run("codex", "exec", *options, TASK).splitlines()]
    items = [event["item"] for event in events if event["type"] == "item.completed"]
    assert [item["text"] for item in items if item["type"] == "agent_message"] == [ANSWER], events
    assert forecast.read_text() == AFTER, events
    assert events[-1]["type"] == "turn.completed" and events[-1]["usage"]["cached_input_tokens"] > 0, events


def check_with_only_the_provider_set(binary: str) -> None:
    """The tools come as an item, and the model calls them from JavaScript in a custom tool."""
    replies = {
        TASK: call("exec", input=f"text((await tools.exec_command({{cmd: '{READ}'}})).output)"),
        "drizzle": call("exec", input=f"await tools.apply_patch({json.dumps(PATCH)}); text('patch' + 'ed!')"),
        "patched!": ANSWER,
    }
    with stage(binary, replies, model=DEFAULT_MODEL) as scene:
        translate(scene)


def check_a_task_that_another_agent_does(binary: str) -> None:
    replies = {
        TASK: call("collaboration__spawn_agent", task_name="scribe", message="写吧", fork_turns="none"),
        '"task_name":"/root/scribe"': call("collaboration__wait_agent", timeout_ms=60000),
        "写吧": call("exec", input=f"await tools.apply_patch({json.dumps(PATCH)}); text('patch' + 'ed!')"),
        "patched!": "写好了",
        "写好了": ANSWER,
    }
    with stage(binary, replies, model=DEFAULT_MODEL) as scene:
        translate(scene)


def check_with_a_model_that_codex_does_not_know(binary: str) -> None:
    """There are functions and namespaces, and a patch goes through the shell."""
    replies = {
        TASK: call("goals__get_goal"),
        '"goal":null': call("exec_command", cmd=READ),
        "drizzle": call("exec_command", cmd=f"apply_patch <<'END'\n{PATCH}END"),
        "M forecast.txt": ANSWER,
    }
    with stage(binary, replies) as scene:
        translate(scene, "--model", MODEL)


def check_with_a_patch_grammar_and_a_search_for_tools(binary: str) -> None:
    replies = {
        TASK: call("tool_search", query="get_goal"),
        "goals__get_goal": call("goals__get_goal"),
        '"goal":null': call("exec_command", cmd=READ),
        "drizzle": call("apply_patch", input=PATCH),
        "M forecast.txt": ANSWER,
    }
    with stage(binary, replies, model="gpt-5.5") as scene:
        translate(scene, "--model", "gpt-5.5")
