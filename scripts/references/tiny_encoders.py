"""Build tiny random embedders and rerankers, and record their vectors, in tests/fixtures/encoders/.

Run as gguf_converted.py is, with protobuf installed: python scripts/references/tiny_encoders.py [NAME...]

The vectors are Transformers'. llama.cpp's converter writes a model's GGUF form, and llama-server must
agree with Transformers on it, which shows that the file follows the format's conventions.
"""

import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import conversion
import gguf
import tiny_tokenizers
import torch
import transformers
from fixture_io import FIXTURES, Json, rounded, write_json
from gguf_models import ask_llama_cpp
from tokenizers import Tokenizer

TEXTS = [
    ["The night train's last stop"],
    [""],
    ["  Ｔhe ﬁrst CAFÉ,\n\tnaïve  "],
    ["Ночной поезд 夜の列車 🙂"],
    ["the train <pad> waits", "at the station 日本"],
]
SIZES = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 48, "num_hidden_layers": 2}
ENCODER = SIZES | {"max_position_embeddings": 82, "layer_norm_eps": 0.05}
ROBERTA = ENCODER | {"type_vocab_size": 1}
NOMIC = ENCODER | {"rope_parameters": {"rope_type": "default", "rope_theta": 200.0}}
QWEN = SIZES | {"num_key_value_heads": 1, "head_dim": 16, "max_position_embeddings": 640, "pad_token_id": 0}
PUBLISHED_NOMIC: Json = {
    "architectures": ["NomicBertModel"],
    "model_type": "nomic_bert",
    "activation_function": "swiglu",
    "layer_norm_epsilon": 0.05,
    "type_vocab_size": 2,
    "rotary_emb_base": 200,
    "rotary_emb_fraction": 1.0,
    "rotary_emb_scale_base": None,
}
PUBLISHED_NOMIC |= {"n_embd": 32, "n_head": 2, "n_inner": 48, "n_layer": 2, "n_positions": 8192}
PUBLISHED_NOMIC |= dict.fromkeys(["causal", "prenorm", "rotary_emb_interleaved"], False)
PUBLISHED_NOMIC |= dict.fromkeys(["qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias"], False)


@dataclass
class Model:
    architecture: str
    config: Json
    train_tokenizer: Callable[[Path], int]
    # That of its GGUF form, if it has one: cls, mean, last or rank.
    gguf_pooling: str | None = None
    dtype: Any = torch.float16
    # In place of the config.json that Transformers writes.
    published: Json = field(default_factory=dict)


MODELS = {
    "bert": Model("BertModel", ENCODER, tiny_tokenizers.word_piece, "mean", torch.float32),
    "bert-classifier": Model(
        "BertForSequenceClassification", ENCODER | {"num_labels": 1}, tiny_tokenizers.word_piece, "rank"
    ),
    "roberta-classifier": Model(
        "RobertaForSequenceClassification", ROBERTA | {"num_labels": 3}, tiny_tokenizers.roberta, "rank"
    ),
    "xlm-roberta": Model("XLMRobertaModel", ROBERTA, tiny_tokenizers.unigram, "cls", torch.bfloat16),
    "xlm-roberta-classifier": Model(
        "XLMRobertaForSequenceClassification", ROBERTA | {"num_labels": 1}, tiny_tokenizers.unigram, "rank"
    ),
    "nomic": Model(
        "NomicBertModel", NOMIC, tiny_tokenizers.cased_word_piece, "mean", published=PUBLISHED_NOMIC
    ),
    "nomic-resaved": Model("NomicBertModel", NOMIC, tiny_tokenizers.word_piece),
    "qwen3-embedding": Model("Qwen3Model", QWEN, tiny_tokenizers.qwen_embedding),
    "qwen3-embedding-tied": Model(
        "Qwen3ForCausalLM", QWEN | {"tie_word_embeddings": True}, tiny_tokenizers.qwen_embedding, "last"
    ),
    "qwen3-reranker": Model("Qwen3ForCausalLM", QWEN, tiny_tokenizers.qwen, "rank"),
    "qwen3-classifier": Model(
        "Qwen3ForSequenceClassification", QWEN | {"num_labels": 1}, tiny_tokenizers.qwen
    ),
}


def random_model(model: Model, vocab_size: int) -> Any:
    """Sized so that attention is selective and every tensor matters."""
    kind = getattr(transformers, model.architecture)
    network = kind(kind.config_class(vocab_size=vocab_size, attn_implementation="eager", **model.config))
    generator = torch.Generator().manual_seed(0)
    for name, weight in network.named_parameters():
        noise = torch.randn(weight.shape, generator=generator)
        if weight.dim() == 1:
            weight.copy_(name.endswith("weight") + 0.3 * noise)
        else:
            weight.copy_(noise * (0.3 if "embed" in name else 1.2 / weight.shape[1] ** 0.5))
        weight.copy_(weight.to(model.dtype))
    return network.eval()


def passages(tokenizer: Tokenizer, longest: int) -> list[Json]:
    """Some texts and pairs, and random tokens that take up every position."""
    encoded = [(texts, tokenizer.encode(*texts)) for texts in TEXTS]
    cases = [{"texts": texts, "tokens": own.ids, "types": own.type_ids} for texts, own in encoded if own.ids]
    tokens = torch.randint(4, 64, (longest,), generator=torch.Generator().manual_seed(1)).tolist()
    return [*cases, {"texts": [], "tokens": tokens, "types": []}]


def vectors(network: Any, case: Json, answers: list[int]) -> Json:
    """By each pooling that suits the model."""
    inputs = {"input_ids": torch.tensor([case["tokens"]])}
    if case["types"] and getattr(network.config, "type_vocab_size", 1) > 1:
        inputs["token_type_ids"] = torch.tensor([case["types"]])
    if type(network).__name__.endswith("Classification"):
        return {"classifier": network(**inputs).logits[0]}
    if answers:
        yes, no = network(**inputs).logits[0, -1, answers]
        return {"yes_no": (yes - no)[None]}
    states = network.base_model(**inputs).last_hidden_state[0]
    return {"cls": states[0], "mean": states.mean(0), "max": states.amax(0), "last": states[-1]}


def convert(folder: Path, model: Model) -> Path:
    usual = conversion.get_model_class(model.architecture)

    class Converter(usual):  # type: ignore[misc, valid-type]
        model_arch = usual.model_arch

        def get_vocab_base_pre(self, _: Any) -> str:
            return "roberta-bpe" if "Roberta" in model.architecture else "gpt-2"

        def _try_set_pooling_type(self) -> None:
            if model.gguf_pooling != "rank":
                self.gguf_writer.add_pooling_type(gguf.PoolingType[str(model.gguf_pooling).upper()])

    # Transformers would put its own defaults in place of the published names' values.
    keys = json.loads((folder / "config.json").read_text()) if model.published else None
    Converter(folder, gguf.LlamaFileType.MOSTLY_F16, folder / "model.gguf", hparams=keys).write()
    return folder / "model.gguf"


def check_with_llama_cpp(path: Path, pooling: str, cases: list[Json]) -> None:
    """It has no token types, and gives a padding token a position of its own, so pairs are left out."""
    cases = [case for case in cases if len(case["texts"]) < 2]
    flags = ["--embedding", "--pooling", pooling, "-ub", "1024", "-c", "1024"]
    requests = [("/embedding", {"content": case["tokens"], "embd_normalize": -1}) for case in cases]
    # A text may not fill the context.
    replies = ask_llama_cpp(path, flags, requests[:-1])
    gaps = []
    for case, reply in zip(cases, replies, strict=False):
        expected = torch.tensor(case.get("classifier") or case.get("yes_no") or case[pooling])
        expected = expected.sigmoid() if "yes_no" in case else expected
        gaps.append(float((torch.tensor(reply[0]["embedding"][0][: len(expected)]) - expected).abs().max()))
    print(f"  llama.cpp differs by {max(gaps):.4f}")
    assert max(gaps) < 0.03


def record(name: str, model: Model) -> None:
    print(name)
    folder = FIXTURES / "encoders" / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    vocab_size = model.train_tokenizer(folder)
    network, tokenizer = random_model(model, vocab_size), Tokenizer.from_file(str(folder / "tokenizer.json"))
    answers = [tokenizer.token_to_id(word) for word in ["yes", "no"] if "reranker" in name]
    cases = passages(tokenizer, network.config.max_position_embeddings - 2 * ("roberta" in name))
    for case in cases:
        case |= {pooling: rounded(row.tolist()) for pooling, row in vectors(network, case, answers).items()}
    write_json(folder / "reference.json", {"answers": answers, "passages": cases})
    network.to(model.dtype).save_pretrained(folder)
    if model.published:
        keys = model.published | {"vocab_size": vocab_size}
        (folder / "config.json").write_text(json.dumps(keys, indent=2) + "\n")
    if model.gguf_pooling:
        path = convert(folder, model)
        # The converter drops BERT's pooler. That file is here to be refused.
        if name != "bert-classifier":
            check_with_llama_cpp(path, model.gguf_pooling, cases)
    for unused in ["sentencepiece.bpe.model", "generation_config.json"]:
        (folder / unused).unlink(missing_ok=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    transformers.utils.logging.disable_progress_bar()
    for name in sys.argv[1:] or MODELS:
        record(name, MODELS[name])
