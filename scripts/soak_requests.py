"""The soak's traffic: seeded requests that mix every feature. Not run by itself."""

import base64
import io
import random
import struct
import zipfile
import zlib
from collections.abc import Callable

import heavy_requests as heavy
from calls import CHAT, COMPLETIONS, Json

# Of the soak's model, for prompt embeddings.
HIDDEN_SIZE = 576
# Of chats. An image costs as much as 1,000 tokens.
IMAGE_SHARE = 0.08
# Of all requests.
HEAVY_SHARE = 0.05
PRIORITIES = [0] * 14 + [-100, -1, -1, 1, 1, 100]
WORDS = [
    "harbour",
    "lamp",
    "winter",
    "seven",
    "café",
    "走",
    "river",
    "🙂",
    "engine",
    "paper",
    "quiet",
    "north",
]


def request(number: int, heavy_share: float = HEAVY_SHARE) -> tuple[str, Json]:
    """The path and the body of request `number`, always the same."""
    dice = random.Random(number)
    # A few long prefixes are shared, so that the prefix cache is used and outgrown.
    shared = _text(random.Random(dice.randrange(12)), 40) if dice.random() < 0.4 else ""
    text = shared + _text(dice, dice.choice([2, 4, 8, 8, 30]))
    body: Json = {"seed": number, "stream": dice.random() < 0.5, "priority": dice.choice(PRIORITIES)}
    if dice.random() < heavy_share:
        return COMPLETIONS, body | _heavy(dice)
    length = dice.choice([4, 8, 16, 16, 40, 120])
    body |= dice.choice(_samplers(dice))
    rare = ["tools", "beams", "scoring", "embeds", "responses"]
    kind = dice.choice(["completion"] * 10 + ["chat"] * 8 + rare * 2 + ["crowd"])
    messages: list[Json] = [{"role": "user", "content": text}]
    if kind == "responses":
        return "/v1/responses", body | {"input": text, "max_output_tokens": length}
    body["max_tokens"] = length
    if kind == "chat" and dice.random() < IMAGE_SHARE:
        seed = dice.choice([number, dice.randrange(4)])  # Half are new, and half remembered.
        image = {"type": "image_url", "image_url": {"url": _image(seed), "detail": "low"}}
        messages = [{"role": "user", "content": [image, {"type": "text", "text": text}]}]
    if kind == "chat":
        return CHAT, body | dice.choice(_endings(dice)) | {"messages": messages, "logprobs": True}
    if kind == "tools":
        tool = {"type": "function", "function": {"name": dice.choice("fgh"), "parameters": _schema(dice)}}
        choice = dice.choice(["auto", "required"])
        return CHAT, body | {"messages": messages, "tools": [tool], "tool_choice": choice, "max_tokens": 40}
    if kind == "beams":
        return COMPLETIONS, {"prompt": text, "use_beam_search": True, "n": 3, "max_tokens": 6, "logprobs": 0}
    if kind == "scoring":
        return COMPLETIONS, body | {"prompt": text, "echo": True, "logprobs": 2, "max_tokens": 0}
    if kind == "embeds":
        return COMPLETIONS, body | {"prompt_embeds": _embeddings(dice, rows=5)}
    if kind == "crowd":
        # Admission leaves no room for forks to grow, so these are what preempts.
        return COMPLETIONS, body | {"prompt": text, "n": 8, "max_tokens": 70, "ignore_eos": True}
    shape: list[Json] = [{}, {}, {"n": 3}, {"prompt": [text, text + "!"]}, {"cache_salt": dice.choice("ab")}]
    return COMPLETIONS, body | {"prompt": text, "logprobs": 1} | dice.choice(shape) | dice.choice(
        _endings(dice)
    )


def _heavy(dice: random.Random) -> Json:
    """Some are smaller than in `check_limits.py`, to fit the soak's context and queue."""
    makers: list[Callable[[], Json]] = [
        lambda: {"prompt": dice.choices(range(1000, 9000), k=900), "max_tokens": 4},
        lambda: heavy.free_text_grammar(dice, choices=16),
        lambda: heavy.ambiguous_grammar(dice, tokens=8),
        lambda: heavy.long_bad_words(dice, count=256),
        lambda: heavy.optional_properties(dice, dice.choice([1000, 2000])),
        lambda: heavy.overlapping_stops(dice, tokens=64),
        lambda: heavy.many_prompts_with_an_enum(dice, 2000, prompts=64),
        lambda: heavy.nested_repeats(dice),
        lambda: heavy.choice_past_eos(dice),
    ]
    return dice.choice(makers)()


def _text(dice: random.Random, words: int) -> str:
    return " ".join(dice.choices(WORDS, k=words)) + ". "


def _samplers(dice: random.Random) -> list[Json]:
    return [
        {"temperature": 0},
        {"temperature": 0.8, "top_p": 0.9, "top_k": 40, "min_p": 0.02},
        {"repetition_penalty": 1.2, "frequency_penalty": 0.5, "presence_penalty": 0.5},
        {"alpha_presence": 0.5, "alpha_frequency": 0.5, "top_p": 0.9, "lambda_decay": 0.9},
        {"logit_bias": {str(dice.randrange(1000)): 5}, "bad_words": ["the", "a lamp"]},
        {"logits_processors": ["dry"]},
    ]


def _endings(dice: random.Random) -> list[Json]:
    return [
        {},
        {"ignore_eos": True},
        {"stop": ["\n\n", dice.choice(WORDS)], "min_tokens": 3},
        {"guided_regex": f"[a-z ]{{3,{dice.randrange(10, 90)}}}\\."},
        {"guided_choice": dice.sample(WORDS, 3)},
        {"guided_grammar": 'root ::= "(" root ")" | [0-9]+'},
        {"guided_json": _schema(dice)},
        {"guided_json": _schema(dice), "finish_in_budget": True, "max_tokens": 30},
    ]


def _schema(dice: random.Random) -> Json:
    properties = {
        dice.choice(WORDS): {"type": "string"},
        "n": {"type": "integer", "maximum": dice.randrange(999)},
    }
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


def _image(seed: int, side: int = 48) -> str:
    """A PNG of noise, as a data URL."""

    def chunk(data: bytes) -> bytes:
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    dice = random.Random(seed)
    rows = b"".join(b"\0" + dice.randbytes(3 * side) for _ in range(side))
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(rows),
        b"IEND",
    ]
    return (
        "data:image/png;base64,"
        + base64.b64encode(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))).decode()
    )


def _embeddings(dice: random.Random, rows: int) -> str:
    """What `torch.save` writes for a float matrix, without needing PyTorch."""

    def text(value: str) -> bytes:
        return b"X" + struct.pack("<I", len(value)) + value.encode()

    def whole(value: int) -> bytes:
        return b"J" + struct.pack("<i", value)

    count = rows * HIDDEN_SIZE
    storage = (
        b"(" + text("storage") + b"ctorch\nFloatStorage\n" + text("0") + text("cpu") + whole(count) + b"tQ"
    )
    view = whole(0) + whole(rows) + whole(HIDDEN_SIZE) + b"\x86" + whole(HIDDEN_SIZE) + whole(1) + b"\x86"
    call = b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + view + b"\x89ccollections\nOrderedDict\n)RtR"
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("archive/data.pkl", b"\x80\x02" + call + b".")
        archive.writestr(
            "archive/data/0", struct.pack(f"<{count}f", *(dice.gauss(0, 0.1) for _ in range(count)))
        )
    return base64.b64encode(file.getvalue()).decode()
