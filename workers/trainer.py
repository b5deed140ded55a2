"""Train LoRA adapters with peft: AdamW at a constant rate, a sample a step, with the loss on the answer alone."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from unittest.mock import patch

import peft
import safetensors.torch
import torch
from torch import Tensor, nn

from steering.errors import SampleError
from steering.model import Model
from workers.engine import Setup
from workers.lora import CONFIG, PROJECTIONS, WEIGHTS, Lesson, LoraRecipe


@dataclass(frozen=True)
class Example:
    inputs: dict[str, Tensor]  # with the vision tower's output in place, so that it runs once for all adapters
    answer: Tensor


class Trainer:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.examples: dict[int, list[Example]] = {}  # for the latest lessons

    @classmethod
    def load(cls, setup: Setup) -> "Trainer":
        return cls(Model.load(setup.checkpoint, setup.dtype, setup.device, setup.processor))

    def close(self) -> None:
        self.examples.clear()

    @torch.no_grad()
    def example(self, lesson: Lesson) -> Example:
        model, codec = self.model, self.model.codec
        answer = codec.tokenizer.encode(codec.family.reply_lead + lesson.answer, add_special_tokens=False)
        try:
            inputs = codec.prompt(lesson.images, lesson.prompt, len(answer) + 1).followed_by(answer)
        except SampleError as error:
            raise SampleError(f"sample {lesson.id}: {error}") from error
        # With no blocks and no final norm, what comes out is what the first block would read.
        with patch.dict(model.stack._modules, layers=nn.ModuleList(), norm=nn.Identity()):
            embeddings = model.network.base_model(**model.to_device(inputs), use_cache=False).last_hidden_state
        masks = {name: inputs[name] for name in ("attention_mask", "token_type_ids") if name in inputs}
        return Example(masks | {"inputs_embeds": embeddings.cpu()}, torch.tensor([*answer, codec.end_ids[-1]]))

    def loss(self, example: Example) -> Tensor:
        inputs = self.model.to_device(example.inputs)
        logits = self.model.network(**inputs, use_cache=False, logits_to_keep=len(example.answer)).logits[0]
        return nn.functional.cross_entropy(logits.float(), example.answer.to(logits.device))

    def train(self, recipe: LoraRecipe, lessons: Sequence[Lesson]) -> dict[str, bytes]:
        """Return the adapter's files, by name. The model is left as it was."""
        if recipe.lessons not in self.examples:
            self.examples.clear()  # first, since they can take ten gigabytes
            self.examples[recipe.lessons] = list(map(self.example, lessons))
        examples, stack = self.examples[recipe.lessons], self.model.codec.family.stack
        targets = [f"{stack}.layers.{layer}.self_attn.{name}" for layer in recipe.layers for name in PROJECTIONS]
        config = peft.LoraConfig(
            r=recipe.rank, lora_alpha=recipe.alpha, lora_dropout=recipe.dropout, target_modules=targets
        )
        torch.manual_seed(recipe.seed)
        network = peft.get_peft_model(self.model.network, config).train()
        try:
            optimiser = torch.optim.AdamW([p for p in network.parameters() if p.requires_grad], recipe.rate)
            for _ in range(recipe.epochs):
                for index in torch.randperm(len(examples)).tolist():
                    self.loss(examples[index]).backward()
                    optimiser.step()
                    optimiser.zero_grad()
            weights = peft.get_peft_model_state_dict(network, save_embedding_layers=False)
        finally:
            network.unload().eval()
        named = {"base_model_name_or_path": recipe.setup.checkpoint.name, "target_modules": targets}
        settings = config.to_dict() | named | {"inference_mode": True}
        return {CONFIG: json.dumps(settings, indent=2).encode(), WEIGHTS: safetensors.torch.save(weights)}
