"""Train tiny tokenizers of the kinds that encoders have. Imported by the other scripts; not run by itself."""

import io
import json
from pathlib import Path

import sentencepiece
from gguf_tokenizers import CORPUS
from sentencepiece import sentencepiece_model_pb2
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

SCRIPTS = ["Ночной поезд", "夜の列車 日本", "नमस्ते", "café yes no"]
ROBERTA = ["<s>", "<pad>", "</s>", "<unk>"]
ROBERTA_ROLES = {"bos_token": "<s>", "cls_token": "<s>", "eos_token": "</s>", "sep_token": "</s>"}
ROBERTA_ROLES |= {"pad_token": "<pad>", "unk_token": "<unk>"}


def save(folder: Path, tokenizer: Tokenizer, roles: dict[str, str]) -> int:
    """Returns the size of the vocabulary."""
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast"} | roles
    (folder / "tokenizer_config.json").write_text(json.dumps(settings) + "\n")
    return int(tokenizer.get_vocab_size())


def word_piece(folder: Path, lowercase: bool = True) -> int:
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    trainer = trainers.WordPieceTrainer(vocab_size=128, special_tokens=special, show_progress=False)
    tokenizer.train_from_iterator(CORPUS + SCRIPTS, trainer)
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[("[CLS]", 2), ("[SEP]", 3)],
    )
    return save(folder, tokenizer, {f"{token[1:-1].lower()}_token": token for token in special})


def cased_word_piece(folder: Path) -> int:
    return word_piece(folder, lowercase=False)


def unigram(folder: Path) -> int:
    """With a few rules of normalization, as a character map: a ligature, wide letters and white space."""
    rules, model = folder / "rules.tsv", io.BytesIO()
    rules.write_text("FB01\t66 69\nFF34\t54\n9\t20\nA\t20\n")
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS + SCRIPTS * 20),
        model_writer=model,
        vocab_size=96,
        hard_vocab_limit=False,
        normalization_rule_tsv=str(rules),
        minloglevel=2,
    )
    rules.unlink()
    trained = sentencepiece_model_pb2.ModelProto.FromString(model.getvalue())
    pieces = [(token, 0.0) for token in ROBERTA] + [(own.piece, own.score) for own in trained.pieces[3:]]
    tokenizer = Tokenizer(models.Unigram(pieces, unk_id=3))
    tokenizer.add_special_tokens(ROBERTA)
    tokenizer.normalizer = normalizers.Precompiled(trained.normalizer_spec.precompiled_charsmap)
    stages = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Sequence(stages), decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>", pair="<s> $A </s> </s> $B </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    # llama.cpp's converter reads this.
    (folder / "sentencepiece.bpe.model").write_bytes(model.getvalue())
    return save(folder, tokenizer, ROBERTA_ROLES)


def byte_level(special: list[str]) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=288, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(CORPUS + ["yes", "no"] * 200, trainer)
    return tokenizer


def roberta(folder: Path) -> int:
    tokenizer = byte_level(ROBERTA)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    return save(folder, tokenizer, ROBERTA_ROLES)


def qwen(folder: Path, ends_texts: bool = False) -> int:
    end = "<|endoftext|>"
    tokenizer = byte_level([end, "<|im_start|>", "<|im_end|>"])
    if ends_texts:
        tokenizer.post_processor = processors.TemplateProcessing(
            single=f"$A {end}", pair=f"$A $B {end}", special_tokens=[(end, 0)]
        )
    return save(folder, tokenizer, {"eos_token": end, "pad_token": end})


def qwen_embedding(folder: Path) -> int:
    return qwen(folder, ends_texts=True)
