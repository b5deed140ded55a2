"""Train LoRA adapters with peft: AdamW at a constant rate, a sample a step, with the loss on the answer alone."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import peft
import safetensors.torch
import torch
from accelerate.utils import send_to_device
from torch import Tensor, nn

from steering.errors import SampleError
from steering.models.model import Model
from workers.engine import Setup
from workers.hooks import replaced
from workers.lora import CONFIG, PROJECTIONS, WEIGHTS, LoraRecipe, TrainingSample


@dataclass(frozen=True)
class Example:
    inputs: dict[str, Tensor]  # with the vision tower's output in place, so that it runs once for all adapters
    for_stack: dict[str, Any]  # what else the images decide, such as Qwen's positions
    answer: Tensor


class Trainer:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.examples: dict[int, list[Example]] = {}  # for the latest samples

    @classmethod
    def load(cls, setup: Setup) -> "Trainer":
        return cls(setup.load_model())

    def close(self) -> None:
        self.examples.clear()

    @torch.no_grad()
    def example(self, sample: TrainingSample) -> Example:
        model = self.model
        preprocessor = self.model.preprocessor
        framing = sample.framing
        lead = " " if framing.prefill or not framing.chat else preprocessor.family.reply_lead
        answer = preprocessor.tokenizer.encode(lead + sample.answer, add_special_tokens=False)
        try:
            inputs = preprocessor.prompt(sample.images, sample.prompt, len(answer) + 1, framing).followed_by(answer)
        except SampleError as error:
            raise SampleError(f"sample {sample.id}: {error}") from error
        given: dict[str, Any] = {}
        noting = model.stack.register_forward_pre_hook(lambda _, __, options: given.update(options), with_kwargs=True)
        with noting, replaced(model.stack, "layers", nn.ModuleList()):
            model.network.base_model(**model.to_device(inputs), use_cache=False)
        embeddings = given.pop("inputs_embeds", None)
        tokens = {"input_ids": inputs["input_ids"]} if embeddings is None else {"inputs_embeds": embeddings.cpu()}
        masks = {name: inputs[name] for name in ("attention_mask", "token_type_ids") if name in inputs}
        others = {n: x for n, x in given.items() if isinstance(x, Tensor | list) and n not in ("input_ids", *masks)}
        # Of several ends, the one with which the chat template closes a turn.
        closing = [
            end
            for end in preprocessor.end_ids
            if end in preprocessor.special_tokens.special_ids and end in inputs["input_ids"]
        ]
        answered = torch.tensor([*answer, (closing or preprocessor.end_ids)[-1]])
        return Example(masks | tokens, send_to_device(others, "cpu"), answered)

    def loss(self, example: Example) -> Tensor:
        model = self.model
        inputs = self.model.to_device(example.inputs)
        others = send_to_device(example.for_stack, model.network.device)
        with model.stack.register_forward_pre_hook(lambda _, x, options: (x, options | others), with_kwargs=True):
            output = model.network(**inputs, use_cache=False, logits_to_keep=len(example.answer))
        return nn.functional.cross_entropy(output.logits[0].float(), example.answer.to(output.logits.device))

    def train(self, recipe: LoraRecipe, samples: Sequence[TrainingSample]) -> dict[str, bytes]:
        """Return the adapter's files, by name. The model is left as it was."""
        if recipe.training not in self.examples:
            self.examples.clear()  # first, since they can take ten gigabytes
            self.examples[recipe.training] = list(map(self.example, samples))
        examples = self.examples[recipe.training]
        stack = next(name for name, module in self.model.network.named_modules() if module is self.model.stack)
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
