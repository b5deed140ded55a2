"""Small random-weight checkpoints of each family, with real processors and a byte-level tokenizer."""

import io
from functools import partial

import numpy as np
import torch
import transformers as hf
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from steering.models.model import stack_of
from steering.models.processors import for_stills

FAMILIES = ["idefics3", "paligemma", "llama", "gemma2"]  # the papers', on which everything is tried
MORE_SEEING = ["gemma3", "llava", "qwen2_5_vl", "qwen3_vl"]
MORE_TEXT = ["gemma3_text", "mistral", "qwen2", "qwen3", "gpt2", "gpt_neox"]
SEEING = ["idefics3", "paligemma", *MORE_SEEING, "llava_next"]  # The last stands for all that we do not know.
WIDTH, DEPTH, WINDOW = 32, 4, 12
CHAT = (
    "<bos>User:{% for part in messages[0]['content'] %}"
    "{{ '<image>' if part['type'] == 'image' else part['text'] }}{% endfor %}<end_of_utterance>\nAssistant:"
)
VISION = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


def tokenizer(**extra):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    inner = Tokenizer(models.BPE({token: index for index, token in enumerate(alphabet)}, []))
    inner.pre_tokenizer, inner.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    inner.add_special_tokens(["<bos>"])
    inner.post_processor = processors.TemplateProcessing("<bos> $A", special_tokens=[("<bos>", len(alphabet))])
    named = {"bos_token": "<bos>", "eos_token": "<eos>", "pad_token": "<pad>", "extra_special_tokens": extra}
    return hf.PreTrainedTokenizerFast(tokenizer_object=inner, **named)


def text_config(model_type, tokens, width):
    sizes = {"hidden_size": width, "intermediate_size": 64, "num_hidden_layers": DEPTH, "vocab_size": len(tokens)}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32, "max_position_embeddings": 1024}
    ids = {name: getattr(tokens, name) for name in ("bos_token_id", "eos_token_id", "pad_token_id")}
    if model_type == "gemma3_text":
        kinds = {"layer_types": ["sliding_attention", "full_attention"] * 2, "sliding_window": WINDOW}
        return hf.Gemma3TextConfig(**sizes, **heads, **ids, **kinds, tie_word_embeddings=False)
    if model_type == "gpt2":
        return hf.GPT2Config(
            n_embd=width, n_layer=DEPTH, n_head=4, vocab_size=len(tokens), tie_word_embeddings=False, **ids
        )
    if model_type == "gpt_neox":  # It rotates a quarter of each head.
        return hf.GPTNeoXConfig(**sizes, **ids, num_attention_heads=2, max_position_embeddings=1024)
    if model_type == "mistral":
        heads["sliding_window"] = WINDOW
    if model_type != "gemma2":
        return hf.AutoConfig.for_model(model_type, **sizes, **heads, **ids)
    caps = {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 30.0, "query_pre_attn_scalar": 24}
    return hf.Gemma2Config(**sizes, **heads, **ids, **caps, sliding_window=WINDOW, tie_word_embeddings=False)


def gemma3(width):
    tokens = tokenizer(boi_token="<image>", eoi_token="</image>", image_token="<soft>")
    processor = hf.Gemma3Processor(hf.Gemma3ImageProcessorPil(size={"height": 32, "width": 32}), tokens, CHAT, 4)
    return processor, hf.Gemma3Config(
        text_config=text_config("gemma3_text", tokens, width).to_dict(),
        vision_config={**VISION, "image_size": 32, "patch_size": 8, "vision_use_head": False},
        mm_tokens_per_image=4,
        image_token_index=tokens.image_token_id,
        tie_word_embeddings=False,
    )


def llava(width, tiled=False):
    tokens, grid = tokenizer(image_token="<image>"), {"image_grid_pinpoints": [[32, 16], [16, 32]]} if tiled else {}
    name, side = ("LlavaNext", 16) if tiled else ("Llava", 32)
    images = getattr(hf, f"{name}ImageProcessorPil")(size={"shortest_edge": side}, crop_size=side, **grid)
    chat = CHAT.removeprefix("<bos>")  # As in LLaVA 1.5, the tokenizer adds it.
    processor = getattr(hf, f"{name}Processor")(images, tokens, 8, "default", chat, num_additional_image_tokens=1)
    return processor, getattr(hf, f"{name}Config")(
        text_config=text_config("llama", tokens, width).to_dict(),
        vision_config={**VISION, "model_type": "clip_vision_model", "image_size": side, "patch_size": 8},
        image_token_index=tokens.image_token_id,
        **grid,
    )


def qwen(width, third):
    tokens = tokenizer(image_token="<pixels>", video_token="<film>", vision_start_token="<see>", other_token="<seen>")
    name, head = ("Qwen3VL", 32) if third else ("Qwen2_5_VL", width // 4)
    images = hf.Qwen2VLImageProcessorPil(patch_size=4, min_pixels=256, max_pixels=1024)
    chat = CHAT.replace("<image>", "<see><pixels><seen>")
    processor = for_stills(getattr(hf, f"{name}Processor"))(images, tokens, chat_template=chat)
    text = text_config("llama", tokens, width).to_diff_dict() | {"head_dim": head}
    sections = [head // 4, head // 8, head // 8]
    text["rope_parameters"] = {"rope_type": "default", "rope_theta": 10.0, "mrope_section": sections}
    vision = {"depth": 2, "hidden_size": 16, "intermediate_size": 32, "num_heads": 2, "patch_size": 4}
    own = {"deepstack_visual_indexes": [0, 1], "num_position_embeddings": 16}
    return processor, getattr(hf, f"{name}Config")(
        text_config={key: value for key, value in text.items() if key != "model_type"},
        vision_config=vision | {"out_hidden_size": width} | (own if third else {"window_size": 16}),
        **{f"{kind}_token_id": getattr(tokens, f"{kind}_token_id") for kind in ("image", "video", "vision_start")},
        tie_word_embeddings=False,
    )


BUILDERS = {
    "gemma3": gemma3,
    "llava": llava,
    "llava_next": partial(llava, tiled=True),
    "qwen2_5_vl": partial(qwen, third=False),
    "qwen3_vl": partial(qwen, third=True),
}


def parts(family, width):
    if family in BUILDERS:
        processor, config = BUILDERS[family](width)
        return processor, hf.AutoModelForImageTextToText.from_config(config)
    if family == "idefics3":
        images = hf.Idefics3ImageProcessorPil(size={"longest_edge": 64}, max_image_size={"longest_edge": 32})
        processor = hf.Idefics3Processor(images, tokenizer(), image_seq_len=4, chat_template=CHAT)
        config = hf.Idefics3Config(
            text_config=text_config("llama", processor.tokenizer, width).to_dict(),
            vision_config={**VISION, "image_size": 32, "patch_size": 8},
            image_token_id=processor.image_token_id,
            pad_token_id=processor.tokenizer.pad_token_id,
        )
        return processor, hf.Idefics3ForConditionalGeneration(config)
    if family == "paligemma":
        images = hf.SiglipImageProcessorPil(size={"height": 32, "width": 32}, image_seq_length=16)
        processor = hf.PaliGemmaProcessor(images, tokenizer())
        config = hf.PaliGemmaConfig(
            text_config=text_config("gemma2", processor.tokenizer, width).to_dict(),
            vision_config={**VISION, "image_size": 32, "patch_size": 8, "vision_use_head": False},
            image_token_index=processor.image_token_id,
            projection_dim=width,
        )
        return processor, hf.PaliGemmaForConditionalGeneration(config)
    tokens = tokenizer()
    return tokens, hf.AutoModelForCausalLM.from_config(text_config(family, tokens, width))


@torch.no_grad()
def tie_embeddings(network):
    """As in real Gemma models. The final norm's signs are mixed, or each token would only predict itself."""
    stack = stack_of(network)
    stack.norm.weight.normal_(-1, 1)
    network.config.tie_word_embeddings = stack.config.tie_word_embeddings = True
    network.lm_head.weight = stack.embed_tokens.weight


@torch.no_grad()
def save(family, folder, width=WIDTH, tied=False, seed=1):
    torch.manual_seed(seed)
    processor, network = parts(family, width)
    torch.manual_seed(0)
    # Default weights are so small that every prompt gets the same reply.
    for weight in network.parameters():
        weight += torch.randn_like(weight) * (weight[0].numel() ** -0.5 if weight.ndim > 1 else 0.2)
    # Speak only letters and digits, so that different tokens read differently, and often stop early.
    tokens = getattr(processor, "tokenizer", processor)
    ends = tokens.convert_tokens_to_ids(["<eos>", ".", "!", "?"])
    spoken = tokens.convert_tokens_to_ids(list("ABCDabcdefgh0123456789")) + ends
    unspoken = ~np.isin(np.arange(len(tokens)), spoken)
    if tied or family == "paligemma":
        tie_embeddings(network)
        network.lm_head.weight[unspoken] *= 0.3
    else:
        network.get_output_embeddings().weight[unspoken] = 0
    network.generation_config = hf.GenerationConfig(eos_token_id=ends, do_sample=True, repetition_penalty=1.5)
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def noise(seed, size=(48, 40)):
    """A PNG of random colours."""
    pixels = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), dtype=np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(pixels).resize(size).save(buffer, "PNG")
    return buffer.getvalue()
