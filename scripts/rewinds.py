"""Measures the controls that rewind.

    rewinds.py BINARY loops              how many looping replies each control frees
    rewinds.py BINARY texts FOLDER...    how many real texts, forced as output, pass for loops
    rewinds.py BINARY healing FOLDER...  how often a word that is cut off in such a text is finished
    rewinds.py BINARY phrases            what a thousand banned phrases cost when none occurs

Each FOLDER holds installed packages, as Cargo's registry and Python's site-packages do.
A reply loops if over half of the 4-grams that end in its last 100 tokens occurred earlier in it.
"""

import argparse
import itertools
import json
import random
import re
import statistics
import string
import time
import urllib.request
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from real_texts import Text, draw
from serving import serving

Json = dict[str, Any]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WANTED = 50
TOKENS = 300
CONTEXT_CHARACTERS = 400
CUTS = 5
CLIENTS = 32
PAIRS = 20

CONTROLS: dict[str, Json] = {
    'on_loop: "rewind"': {"on_loop": "rewind"},
    "dry_multiplier: 0.8": {"dry_multiplier": 0.8},
    "repetition_penalty: 1.1": {"repetition_penalty": 1.1},
    "repetition_penalty: 1.3": {"repetition_penalty": 1.3},
}

# Forms, and subjects to put in them. A form that ends in a full stop is a chat's message, and the others
# are texts to go on with. The detector's constants were chosen on the first set alone.
TUNING = (
    [
        "The history of {} begins",
        "Write a long poem about {}.",
        "Dear diary, today I thought about {} and",
        "List 30 facts about {}.",
        "Q: Why do people care about {}?\nA: Let me think",
        "Write a dialogue between two friends about {}.",
    ],
    "the sea, old trains, chess, winter, bread, volcanoes, the moon, libraries, bees, rivers, jazz,"
    " deserts, clocks, bridges, tea, wolves, maps, glass, castles, rain, money, gardens, whales, fire",
)
MEASURING = (
    [
        "Nobody in the village understood {}, until",
        "Write the lyrics of a song about {}.",
        "Chapter 1\n\nMy grandfather loved {}. He",
        "Give me 25 tips on {}.",
        "An essay on {}\n\nIt is often said that",
        "Tell a long story for children about {}.",
    ],
    "windmills, honey, the tide, pianos, meadows, knitting, foxes, harbours, soup, fog, telephones,"
    " goats, tunnels, canoes, dancing, orchids, glaciers, stamps, the sun, tennis, magnets, pears,"
    " theatres, dreams, balloons, dogs, camping, lanterns, markets, ants, weaving, rainbows",
)


def ask(url: str, body: Json) -> Json:
    route = "/v1/chat/completions" if "messages" in body else "/v1/completions"
    fields = {"temperature": 0, "max_tokens": TOKENS, "return_token_ids": True, "return_withdrawn": True}
    with urllib.request.urlopen(url + route, json.dumps(fields | body).encode(), timeout=1800) as reply:
        choice: Json = json.load(reply)["choices"][0]
    return choice


def ask_all(url: str, bodies: Iterable[Json]) -> list[Json]:
    with ThreadPoolExecutor(CLIENTS) as pool:
        return list(pool.map(lambda body: ask(url, body), bodies))


def prompts(forms: list[str], subjects: str) -> Iterator[Json]:
    for subject, form in itertools.product(subjects.split(", "), forms):
        text = form.format(subject)
        yield {"messages": [{"role": "user", "content": text}]} if form.endswith(".") else {"prompt": text}


def loops(tokens: list[int]) -> bool:
    grams = [tuple(tokens[start : start + 4]) for start in range(len(tokens) - 3)]
    last = range(max(len(grams) - 100, 0), len(grams))
    return 2 * sum(grams[index] in grams[:index] for index in last) > len(last)


def looping_prompts(url: str, candidates: Iterator[Json]) -> list[Json]:
    found: list[Json] = []
    while len(found) < WANTED and (batch := list(itertools.islice(candidates, CLIENTS))):
        replies = (choice["token_ids"] for choice in ask_all(url, batch))
        found += [body for body, ids in zip(batch, replies, strict=True) if len(ids) == TOKENS and loops(ids)]
    return found[:WANTED]


def measure_freeing(url: str, looping: list[Json]) -> None:
    print(f"Of {len(looping)} looping replies: freed, ended by the model, mean tokens, mean logprob")
    for name, fields in CONTROLS.items():
        scored = [body | fields | {"logprobs": True if "messages" in body else 0} for body in looping]
        choices = ask_all(url, scored)
        freed = sum(not loops(it["token_ids"]) and it["stop_reason"] != "loop" for it in choices)
        ended = sum(it["finish_reason"] == "stop" and it["stop_reason"] != "loop" for it in choices)
        length = statistics.mean(len(it["token_ids"]) for it in choices)
        logprob = statistics.mean(value for it in choices for value in logprobs(it["logprobs"]))
        print(f"{name:26} {freed:3} {ended:3} {length:5.0f} {logprob:6.2f}", flush=True)


def logprobs(report: Json) -> list[float]:
    return report.get("token_logprobs") or [entry["logprob"] for entry in report["content"]]


def measure_false_alarms(url: str, texts: list[Text]) -> None:
    """`stop` ends a reply where `rewind` would first act, and does so under a grammar too."""
    fields = {"prompt": "File:\n", "on_loop": "stop", "max_tokens": 8000}
    choices = ask_all(url, [fields | {"guided_choice": [it.text]} for it in texts])
    alarms = []
    for text, choice in zip(texts, choices, strict=True):
        if choice["stop_reason"] == "loop":
            alarms.append(str(text.path))
        elif choice["text"] != text.text:
            raise RuntimeError(f"{text.path} was not written as it is")
    kinds, tokens = Counter(it.kind for it in texts), sum(len(it["token_ids"]) for it in choices)
    print(f"Of {dict(kinds)}, with {tokens} tokens in all, {len(alarms)} were taken for loops: {alarms}")


def measure_healing(url: str, texts: list[Text]) -> None:
    """Cuts each text inside some of its words, and counts the replies that begin with the word's rest."""
    choose, cuts = random.Random(0), []
    for text in (it.text for it in texts):
        words = list(re.compile("[A-Za-z][a-z]{3,}").finditer(text, CONTEXT_CHARACTERS))
        for word in choose.sample(words, min(len(words), CUTS)):
            cut = choose.randrange(word.start() + 1, word.end())
            cuts.append((text[cut - CONTEXT_CHARACTERS : cut], text[cut : word.end()]))
    for heals in (False, True):
        choices = ask_all(url, [{"prompt": it, "max_tokens": 6, "token_healing": heals} for it, _ in cuts])
        right = sum(it["text"].startswith(rest) for it, (_, rest) in zip(choices, cuts, strict=True))
        print(f"token_healing {heals}: {right} of {len(cuts)} words were finished as in the text", flush=True)


def measure_phrases(url: str) -> None:
    """Times the benchmark's `solo` in pairs. Phrases start with common words, so many are begun."""
    choose, words = random.Random(1), f"the a of and to in is it that {MEASURING[1]}".replace(",", "").split()
    tails = ("".join(choose.choices(string.ascii_lowercase, k=8)) for _ in range(1000))
    phrases = [" ".join([*choose.choices(words, k=choose.randrange(3)), tail]) for tail in tails]
    ratios = []
    for pair in range(PAIRS):
        prompt = " ".join(choose.choices(words, k=32))
        body = {"prompt": prompt, "temperature": 1, "seed": pair, "max_tokens": 128, "ignore_eos": True}
        seconds, texts = {}, set()
        for bans in (pair % 2 == 0, pair % 2 == 1):
            fields = {"stream": True, "cache_salt": str(bans), "banned_strings": phrases if bans else None}
            data, start = json.dumps(body | fields).encode(), time.perf_counter()
            with urllib.request.urlopen(url + "/v1/completions", data, timeout=600) as reply:
                events = reply.read().decode().split("\n\n")[:-2]
            seconds[bans] = time.perf_counter() - start
            texts.add("".join(json.loads(it.removeprefix("data: "))["choices"][0]["text"] for it in events))
        if len(texts) > 1:
            raise RuntimeError("a phrase occurred")
        ratios.append(seconds[True] / seconds[False])
    low, median, high = statistics.quantiles(ratios)
    print(f"Time with the phrases over time without: median {median:.3f}, quartiles {low:.3f} and {high:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("measure", choices=["loops", "texts", "healing", "phrases"])
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--tuning", action="store_true", help="use the prompts and texts that are for tuning")
    flags = parser.parse_args()
    with serving(
        flags.binary, MODEL, *(["--speculate", "off"] if flags.measure == "phrases" else [])
    ) as server:
        if flags.measure == "texts":
            measure_false_alarms(server.url, draw(flags.folders, WANTED, for_tuning=flags.tuning))
        elif flags.measure == "healing":
            measure_healing(server.url, draw(flags.folders, WANTED, for_tuning=flags.tuning))
        elif flags.measure == "phrases":
            measure_phrases(server.url)
        else:
            candidates = prompts(*(TUNING if flags.tuning else MEASURING))
            measure_freeing(server.url, looping_prompts(server.url, candidates))


if __name__ == "__main__":
    main()
