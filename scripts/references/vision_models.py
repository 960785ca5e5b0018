"""Record what Transformers makes of the test images, in f32.

Run with torch, torchvision, pillow and transformers installed:

    python scripts/references/vision_models.py tiny    # random checkpoints, in tests/fixtures/vision/
    python scripts/references/vision_models.py real    # SmolVLM-256M, in tests/fixtures/real/
"""

import shutil
import sys
from typing import Any

import torch
import transformers
from fixture_io import FIXTURES, Json, rounded, write_json
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers.image_utils import load_image

REAL_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
IMAGES = ["house.png", "stop.jpg", "banner.webp"]
TEXT_QUESTIONS = ["Why is the sky blue?", "Write a short story about a fox.", "How do I boil an egg?"]
SPECIAL = ["<s>", "<end_of_utterance>", "<image>", "<fake_token_around_image>", "<global-img>"]
SPECIAL += [f"<row_{row}_col_{column}>" for row in (1, 2, 3) for column in (1, 2, 3)]
BOS, EOS, PLACEHOLDER = 256, 257, 258
# Like LLaVA's own, it reads only lists of parts and leaves BOS to the tokenizer.
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: "
    "{% for part in m.content | selectattr('type', 'equalto', 'image') %}<image> {% endfor %}"
    "{% for part in m.content | selectattr('type', 'equalto', 'text') %}{{ part.text }}{% endfor %}"
    "<end_of_utterance>{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)
TEXT = {
    "model_type": "llama",
    "vocab_size": 256 + len(SPECIAL),
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 512,
    "bos_token_id": BOS,
    "eos_token_id": EOS,
    "pad_token_id": None,
}
TOWER = {"hidden_size": 24, "intermediate_size": 20, "num_hidden_layers": 3, "num_attention_heads": 2}


def record(model: Any, processor: Any, names: list[str], detail: str, question: str, length: int) -> Json:
    """One greedy answer. `margins` has the lead of each token over the runner-up."""
    parts = [{"type": "image", "image": load_image(str(FIXTURES / "images" / name))} for name in names]
    inputs = processor.apply_chat_template(
        [{"role": "user", "content": [*parts, {"type": "text", "text": question}]}],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
        processor_kwargs={"do_image_splitting": False} if detail == "low" else {},
    )
    result = model.generate(
        **inputs, max_new_tokens=length, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    best = torch.cat(result.logits).log_softmax(-1).topk(2)
    prompt = inputs["input_ids"][0].tolist()
    tokens = result.sequences[0, len(prompt) :].tolist()
    return {
        "images": names,
        "detail": detail,
        "question": question,
        "prompt": prompt,
        "text": processor.decode(tokens, skip_special_tokens=True),
        "tokens": tokens,
        "logprobs": rounded(best.values[:, 0].tolist()),
        "margins": rounded((best.values[:, 0] - best.values[:, 1]).tolist()),
    }


def real() -> None:
    processor = transformers.AutoProcessor.from_pretrained(REAL_MODEL)
    model = transformers.AutoModelForImageTextToText.from_pretrained(REAL_MODEL, dtype=torch.float32)
    cases = [
        record(model, processor, [name], detail, "Describe this image in one sentence.", 32)
        for detail in ("low", "high")
        for name in IMAGES
    ]
    cases += [record(model, processor, [], "high", question, 24) for question in TEXT_QUESTIONS]
    write_json(FIXTURES / "real" / "smolvlm.json", {"model": REAL_MODEL, "cases": cases})


def byte_tokenizer() -> Any:
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({entry: index for index, entry in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", BOS)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token=SPECIAL[0], eos_token=SPECIAL[1]
    )


def llava(tower: Json, image_processor: Any, **keys: Any) -> tuple[Any, Any]:
    config = transformers.LlavaConfig(
        text_config=dict(TEXT), vision_config=TOWER | tower, image_token_index=PLACEHOLDER, **keys
    )
    processor = transformers.LlavaProcessor(
        image_processor,
        byte_tokenizer(),
        patch_size=tower["patch_size"],
        vision_feature_select_strategy=config.vision_feature_select_strategy,
        num_additional_image_tokens=int(tower["model_type"] == "clip_vision_model"),
        chat_template=TEMPLATE,
    )
    return transformers.LlavaForConditionalGeneration(config), processor


def idefics() -> tuple[Any, Any]:
    config = transformers.Idefics3Config(
        text_config=dict(TEXT),
        vision_config=TOWER | {"image_size": 32, "patch_size": 4},
        image_token_id=PLACEHOLDER,
        scale_factor=2,
        pad_token_id=None,
    )
    image_processor = transformers.Idefics3ImageProcessorPil(
        size={"longest_edge": 96}, max_image_size={"longest_edge": 32}
    )
    processor = transformers.Idefics3Processor(
        image_processor, byte_tokenizer(), image_seq_len=16, chat_template="{{ bos_token }}" + TEMPLATE
    )
    return transformers.Idefics3ForConditionalGeneration(config), processor


def randomize(model: Any) -> None:
    """Default weights give flat logits, and biases and norms that do nothing."""
    torch.manual_seed(1)
    for name, weight in model.named_parameters():
        noise = torch.randn(weight.shape)
        if weight.dim() == 1:
            noise = 0.3 * noise + int(name.endswith("weight"))
        elif "embed_tokens" not in name and "position_embedding" not in name:
            noise *= (3 if "lm_head" in name else 1.2) / weight[0].numel() ** 0.5
        weight.data = noise.half().float()


def tiles() -> None:
    """A digest of the tiles that each kind of processor cuts from stripes of awkward sizes."""
    raw = {"do_rescale": False, "do_normalize": False, "image_mean": [0.5] * 3}
    square = {"height": 32, "width": 32}
    kinds = {
        "grid": transformers.Idefics3ImageProcessorPil(
            size={"longest_edge": 96}, max_image_size={"longest_edge": 32}, **raw
        ),
        "crop": transformers.CLIPImageProcessorPil(size={"shortest_edge": 35}, crop_size=square, **raw),
        "pad": transformers.LlavaImageProcessorPil(
            size={"shortest_edge": 32}, crop_size=square, do_pad=True, **raw
        ),
        "stretch": transformers.SiglipImageProcessorPil(size=square, resample=2, **raw),
    }
    cases: list[Any] = []
    for width, height in [(1, 1), (32, 32), (96, 64), (300, 101), (17, 50), (211, 333), (500, 4), (5, 250)]:
        values = (
            value % 256
            for y in range(height)
            for x in range(width)
            for value in (x * 7 + y * 3, 255 * ((x // 3 + y // 5) % 2), x * y)
        )
        image = Image.frombytes("RGB", (width, height), bytes(values))
        for name, processor in kinds.items():
            cut = processor([image], return_tensors="pt")["pixel_values"].reshape(-1, 3, 32, 32)
            digest = 0
            for byte in cut.permute(0, 2, 3, 1).flatten().tolist():
                digest = (digest * 31 + int(byte)) % 2**32
            cases.append([name, width, height, len(cut), digest])
    write_json(FIXTURES / "vision" / "tiles.json", cases)


def tiny() -> None:
    tiles()
    clip = {"model_type": "clip_vision_model", "image_size": 42, "patch_size": 6}
    crop = {"size": {"shortest_edge": 42}, "crop_size": {"height": 42, "width": 42}}
    checkpoints = {
        "llava": llava(clip, transformers.CLIPImageProcessorPil(**crop)),
        "llava-padded": llava(
            clip,
            transformers.LlavaImageProcessorPil(**crop, do_pad=True),
            vision_feature_select_strategy="full",
            multimodal_projector_bias=False,
        ),
        "llava-siglip": llava(
            {
                "model_type": "siglip_vision_model",
                "image_size": 32,
                "patch_size": 6,
                "vision_use_head": False,
            },
            transformers.SiglipImageProcessorPil(size={"height": 32, "width": 32}),
            vision_feature_select_strategy="full",
            vision_feature_layer=-1,
        ),
        "idefics3": idefics(),
    }
    for name, (model, processor) in checkpoints.items():
        randomize(model.eval())
        questions = [([image], "high") for image in IMAGES] + [(IMAGES[::-2], "high"), ([], "high")]
        questions += [(IMAGES[:1], "low")] if name == "idefics3" else []
        cases = [record(model, processor, names, detail, "What is it?", 8) for names, detail in questions]
        folder = FIXTURES / "vision" / name
        shutil.rmtree(folder, ignore_errors=True)
        model.half().save_pretrained(folder)
        processor.save_pretrained(folder)
        write_json(folder / "reference.json", {"cases": cases})


if __name__ == "__main__":
    {"tiny": tiny, "real": real}[sys.argv[1]]()
