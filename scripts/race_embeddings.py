"""Race Sconce, over HTTP, against ONNX Runtime and sentence-transformers in this process.

Run with onnxruntime and sentence-transformers installed: python scripts/race_embeddings.py BINARY

Each embeds the same passages with all-MiniLM-L6-v2, from text to normalized vectors. The peers get batches
sorted by length, in whichever size they ran fastest with. Sconce gets one request, in the original order.
"""

import argparse
import base64
import json
import os
import random
import re
import statistics
import time
import urllib.request
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy
import onnxruntime
import torch
from huggingface_hub import hf_hub_download
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer

from serving import serving

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
ONNX_FILE = ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
MAX_TOKENS = 256
BATCH_SIZES = [1, 2, 4, 8, 16, 32]
SAMPLE_STRIDE = 8
LEAST_COSINE = 0.9995
LEAST_RATIO = 1.3

# From texts to a matrix with a row for each.
Embed = Callable[[list[str]], Any]


def passages(count: int, tokenizer: Tokenizer) -> list[str]:
    """Runs of words from the manual's prose, from a phrase to the longest that the model takes."""
    pages = sorted((Path(__file__).parents[1] / "docs").glob("*.md"))
    lines = [line for page in pages for line in page.read_text("utf-8").splitlines()]
    words = " ".join(line for line in lines if re.fullmatch(r"\w[^`\[|]+", line)).split()
    dice, found = random.Random(0), list[str]()
    while len(found) < count:
        length = 3 + int(dice.lognormvariate(4.0, 0.8))
        start = dice.randrange(len(words) - length)
        text = " ".join(words[start : start + length])
        if len(tokenizer.encode(text)) <= MAX_TOKENS:
            found.append(text)
    return found


def with_sconce(url: str, texts: list[str]) -> Any:
    """In base64, as OpenAI's SDK asks for them."""
    body = json.dumps({"input": texts, "encoding_format": "base64"}).encode()
    request = urllib.request.Request(f"{url}/v1/embeddings", body, {"content-type": "application/json"})
    with urllib.request.urlopen(request) as reply:
        rows = [base64.b64decode(entry["embedding"]) for entry in json.load(reply)["data"]]
    return numpy.stack([numpy.frombuffer(row, "<f4") for row in rows])


def with_onnx(session: Any, tokenizer: Tokenizer, texts: list[str], batch_size: int) -> Any:
    encoded = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
    order = sorted(range(len(texts)), key=lambda index: -len(encoded[index]))
    vectors: dict[int, Any] = {}
    for start in range(0, len(order), batch_size):
        batch = order[start : start + batch_size]
        ids = numpy.zeros((len(batch), len(encoded[batch[0]])), numpy.int64)
        for row, index in zip(ids, batch, strict=True):
            row[: len(encoded[index])] = encoded[index]
        mask = (ids > 0).astype(numpy.int64)
        states = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0})[0]
        sums = (mask.astype(numpy.float32)[:, None] @ states)[:, 0]
        vectors.update(zip(batch, sums / numpy.linalg.norm(sums, axis=1, keepdims=True), strict=True))
    return numpy.stack([vectors[index] for index in range(len(texts))])


def timed(embed: Embed, texts: list[str]) -> tuple[float, Any]:
    # The threads of the one before may still be spinning.
    time.sleep(0.2)
    start = time.perf_counter()
    vectors = embed(texts)
    return time.perf_counter() - start, vectors


def at_its_best(name: str, embed: Callable[..., Any], texts: list[str]) -> tuple[str, Embed]:
    """Tries each size on whole batches from all over the sorted passages, which have the padding of all."""
    ordered, largest = sorted(texts, key=len), max(BATCH_SIZES)
    starts = range(SAMPLE_STRIDE // 2 * largest, len(texts), SAMPLE_STRIDE * largest)
    sample = [text for start in starts for text in ordered[start : start + largest]] or texts
    embed(sample[-largest:], batch_size=largest)
    seconds = {size: timed(partial(embed, batch_size=size), sample)[0] for size in BATCH_SIZES}
    print(name, "on a sample:", ", ".join(f"{took:.2f} s by {size}" for size, took in seconds.items()))
    size = min(seconds, key=seconds.__getitem__)
    return f"{name}, batches of {size}", partial(embed, batch_size=size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--passages", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    flags = parser.parse_args()

    os.environ["RAYON_NUM_THREADS"] = str(flags.threads)
    torch.set_num_threads(flags.threads)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = flags.threads
    session = onnxruntime.InferenceSession(hf_hub_download(*ONNX_FILE), options)
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    texts = passages(flags.passages, tokenizer)
    lengths = [len(encoding) for encoding in tokenizer.encode_batch(texts)]
    print(f"{len(texts)} passages of {min(lengths)} to {max(lengths)} tokens, {sum(lengths)} in all")

    with serving(flags.binary, MODEL, "--threads", str(flags.threads)) as server:
        # `encode` sorts by length itself.
        peers = [
            at_its_best("sentence-transformers", SentenceTransformer(MODEL, device="cpu").encode, texts),
            at_its_best("ONNX Runtime", partial(with_onnx, session, tokenizer), texts),
        ]
        runners: list[tuple[str, Embed]] = [*peers, ("Sconce", partial(with_sconce, server.url))]
        rounds = []
        for _ in range(flags.rounds):
            rounds.append([timed(embed, texts) for _, embed in runners])
            print("A round:", ", ".join(f"{seconds:.2f} s" for seconds, _ in rounds[-1]))

    rates, cosines = [], []
    for (name, _), results in zip(runners, zip(*rounds, strict=True), strict=True):
        own = [len(texts) / seconds for seconds, _ in results]
        rates.append(statistics.median(own))
        cosines.append((results[0][1] * rounds[0][0][1]).sum(axis=1).min())
        print(
            f"{name}: {rates[-1]:.0f} a second ({min(own):.0f} to {max(own):.0f}), cosine {cosines[-1]:.6f}"
        )
    ratio = rates[-1] / max(rates[:-1])
    print(f"Sconce is {ratio:.2f} times as fast as the better peer")
    raise SystemExit(0 if ratio >= LEAST_RATIO and min(cosines) >= LEAST_COSINE else 1)


if __name__ == "__main__":
    main()
