"""Time /v1/systemone with one question about a long state, and with ten.

python scripts/decision_cost.py BINARY [MODEL]

Each request has a `cache_salt` of its own, so each reads the whole state. They take turns. The one question
is each of the ten in turn.
"""

import argparse
import itertools
import statistics
import time

from calls import SMALL_MODEL, Json, post
from serving import serving

STATE_TOKENS = 2000
MOST_RATIO = 1.5
NOTES = [
    "The customer writes that order {} came with a cracked lid, and asks for a new one.",
    "Support has asked for a photograph of parcel {}, and has had no answer yet.",
    "Invoice {} was charged twice, and the customer wants the money back this week.",
]
TEAMS = {"billing": "payments and refunds", "shipping": "lost or damaged parcels", "sales": "new orders"}
QUESTIONS: Json = {
    "urgent": {"type": "noul", "instructions": "Does this need an answer today?"},
    "refund": {"type": "noul", "instructions": "Has the customer asked for a refund?"},
    "legal": {"type": "noul", "instructions": "Does the customer threaten legal action?"},
    "waiting": {"type": "noul", "instructions": "Is support waiting for the customer?"},
    "team": {"type": "choice", "instructions": "Which team should handle this?", "criteria": TEAMS},
    "language": {
        "type": "choice",
        "instructions": "Which language is this in?",
        "criteria": dict.fromkeys(["English", "German", "Japanese"]),
    },
    "next": {
        "type": "choice",
        "instructions": "What should happen next?",
        "criteria": dict.fromkeys(["reply", "escalate", "close"]),
    },
    "mood": {
        "type": "score",
        "instructions": "How upset is the customer?",
        "criteria": ["calm", "annoyed", "furious"],
    },
    "risk": {
        "type": "score",
        "instructions": "How likely are they to leave?",
        "criteria": ["low", "medium", "high"],
    },
    "effort": {
        "type": "score",
        "instructions": "How much work is left?",
        "criteria": ["minutes", "hours", "days"],
    },
}


def long_state(url: str) -> str:
    notes = (note.format(number) for number, note in zip(range(1000, 1300), itertools.cycle(NOTES)))
    tokens = post(url, "/tokenize", {"prompt": "\n".join(notes), "add_special_tokens": False})[0]["tokens"]
    return str(post(url, "/detokenize", {"tokens": tokens[:STATE_TOKENS]})[0]["prompt"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("model", nargs="?", default=SMALL_MODEL)
    parser.add_argument("--threads", default="2")
    parser.add_argument("--rounds", type=int, default=len(QUESTIONS))
    flags = parser.parse_args()

    seconds: dict[int, list[float]] = {1: [], len(QUESTIONS): []}
    with serving(flags.binary, flags.model, "--threads", flags.threads) as server:
        state = long_state(server.url)
        for turn, name in zip(range(flags.rounds), itertools.cycle(QUESTIONS)):
            answers = []
            for questions in ({name: QUESTIONS[name]}, QUESTIONS):
                body = {"state": state, "questions": questions, "cache_salt": f"{turn} {len(questions)}"}
                start = time.perf_counter()
                [reply] = post(server.url, "/v1/systemone", body)
                seconds[len(questions)].append(time.perf_counter() - start)
                answers.append(reply["answers"][name])
            assert answers[0] == answers[1], f"the answer to {name} depends on the other questions"

    one, ten = (statistics.median(times) for times in seconds.values())
    print(f"One question takes {one:.2f} s, and ten take {ten:.2f} s: {ten / one:.2f} times as long")
    raise SystemExit(0 if ten / one < MOST_RATIO else 1)


if __name__ == "__main__":
    main()
