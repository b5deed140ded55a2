"""Small random-weight checkpoints of each family, with real processors and a byte-level tokenizer."""

import io

import numpy as np
import torch
import transformers as hf
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

FAMILIES = ["idefics3", "paligemma", "llama", "gemma2"]
WIDTH, DEPTH, WINDOW = 32, 4, 12
CHAT = (
    "<bos>User:{% for part in messages[0]['content'] %}"
    "{{ '<image>' if part['type'] == 'image' else part['text'] }}{% endfor %}<end_of_utterance>\nAssistant:"
)
VISION = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


def tokenizer():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    inner = Tokenizer(models.BPE({token: index for index, token in enumerate(alphabet)}, []))
    inner.pre_tokenizer, inner.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return hf.PreTrainedTokenizerFast(tokenizer_object=inner, bos_token="<bos>", eos_token="<eos>", pad_token="<pad>")


def text_config(model_type, tokens, width):
    sizes = {"hidden_size": width, "intermediate_size": 64, "num_hidden_layers": DEPTH, "vocab_size": len(tokens)}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32, "max_position_embeddings": 1024}
    ids = {name: getattr(tokens, name) for name in ("bos_token_id", "eos_token_id", "pad_token_id")}
    if model_type != "gemma2":
        return hf.AutoConfig.for_model(model_type, **sizes, **heads, **ids)
    caps = {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 30.0, "query_pre_attn_scalar": 24}
    return hf.Gemma2Config(**sizes, **heads, **ids, **caps, sliding_window=WINDOW, tie_word_embeddings=False)


def parts(family, width):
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
            tie_word_embeddings=False,
        )
        return processor, hf.PaliGemmaForConditionalGeneration(config)
    tokens = tokenizer()
    return tokens, hf.AutoModelForCausalLM.from_config(text_config(family, tokens, width))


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
    network.lm_head.weight[~np.isin(np.arange(len(tokens)), spoken)] = 0
    if tied:  # as in real Gemma models. The norm's signs are mixed, or each token would only predict itself.
        network.model.norm.weight.normal_(-1, 1)
        network.config.tie_word_embeddings, network.lm_head.weight = True, network.model.embed_tokens.weight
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
