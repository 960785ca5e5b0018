"""Writes tiny models whose output a script chooses. Imported by the other scripts; not run by itself.

Their tokens are the bytes, and each text that they may say as a whole. Their layers are all zero, so the
next token depends on the last one alone.
"""

import json
import math
import struct
from collections.abc import Mapping
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

BOS, EOS = "<s>", "</s>"
WIDTH = 32
# Of a parrot.
TEXT_ID, EOS_ID = 256, 258
LOST = "I have no cue."

ACTOR_TEMPLATE = """
{%- for tool in tools or [] %}{{ tool | tojson }}{% endfor %}
{%- set next = namespace(reply=0) %}
{%- for message in messages %}
    {{- "<s>" + message.role + ": " + message.content }}
    {%- for call in message.tool_calls or [] %}
        {{- '<tool_call>\\n{"name": "' + call.function.name + '", "arguments": ' }}
        {{- call.function.arguments | tojson + "}\\n</tool_call>" }}
    {%- endfor %}
    {%- if message.role == "assistant" %}
        {%- set next.reply = 0 %}
    {%- else %}
        {%- for cue in CUES %}
            {%- if cue in message.content %}{% set next.reply = loop.index %}{% endif %}
        {%- endfor %}
    {%- endif %}
    {{- "</s>" }}
{%- endfor %}
{%- if add_generation_prompt %}<s>assistant: <|reply {{ next.reply }}|>{% endif %}
"""


def write_parrot(folder: Path, text: str) -> None:
    """A model for which `logit_bias` alone decides."""
    _write_model(folder, _tokenizer([text], []), {})


def write_actor(folder: Path, replies: Mapping[str, str]) -> None:
    """A chat model that says a reply when its key, the cue, is in what was sent since its last turn.

    Where several cues are there, the last wins. Where none is, it says `LOST`.
    """
    texts = [LOST, *replies.values()]
    starts = [f"<|reply {index}|>" for index in range(len(texts))]
    tokenizer = _tokenizer(texts, starts)
    successors: dict[int, int] = {}
    for text_id, start in enumerate(starts, TEXT_ID):
        successors |= {tokenizer.token_to_id(start): text_id, text_id: tokenizer.token_to_id(EOS)}
    _write_model(folder, tokenizer, successors)
    cues = json.dumps(list(replies), ensure_ascii=False)
    (folder / "chat_template.jinja").write_text(ACTOR_TEMPLATE.replace("CUES", cues))


def call(name: str, **arguments: object) -> str:
    """A tool call, as an actor spells it."""
    spelled = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
    return f"<tool_call>\n{spelled}\n</tool_call>"


def _tokenizer(texts: list[str], special: list[str]) -> Tokenizer:
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    entries = [*sorted(byte_level.alphabet()), *(byte_level.pre_tokenize_str(text)[0][0] for text in texts)]
    tokenizer = Tokenizer(models.BPE({entry: index for index, entry in enumerate(entries)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = byte_level, decoders.ByteLevel()
    tokenizer.add_special_tokens([BOS, EOS, *special])
    return tokenizer


def _write_model(folder: Path, tokenizer: Tokenizer, successors: Mapping[int, int]) -> None:
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": BOS, "eos_token": EOS}))
    config = {
        "model_type": "mistral",
        "vocab_size": tokenizer.get_vocab_size(),
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "max_position_embeddings": 262144,
        # An agent's prompt is long in bytes.
        "sliding_window": 32,
        "tie_word_embeddings": False,
        "eos_token_id": tokenizer.token_to_id(EOS),
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors").write_bytes(_weights(tokenizer.get_vocab_size(), successors))


def _weights(vocabulary: int, successors: Mapping[int, int]) -> bytes:
    """Each token that has a successor gets a dimension of its own, which that successor's logit reads."""
    assert len(successors) <= WIDTH, "the script is too long"
    projections = [f"self_attn.{name}" for name in "qkvo"] + [
        f"mlp.{name}" for name in ("gate", "up", "down")
    ]
    shapes = {
        "lm_head": [vocabulary, WIDTH],
        "model.embed_tokens": [vocabulary, WIDTH],
        "model.norm": [WIDTH],
        **{f"model.layers.0.{name}_layernorm": [WIDTH] for name in ("input", "post_attention")},
        **{f"model.layers.0.{name}_proj": [WIDTH, WIDTH] for name in projections},
    }
    values = {name: [0.0] * math.prod(shape) for name, shape in shapes.items()}
    for dimension, (token, successor) in enumerate(successors.items()):
        values["model.embed_tokens"][token * WIDTH + dimension] = 1
        values["model.norm"][dimension] = 1
        values["lm_head"][successor * WIDTH + dimension] = 10
    tensors, data = {}, b""
    for name, shape in shapes.items():
        start, data = len(data), data + struct.pack(f"<{len(values[name])}f", *values[name])
        tensors[f"{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": [start, len(data)]}
    header = json.dumps(tensors).encode()
    return struct.pack("<Q", len(header)) + header + data
