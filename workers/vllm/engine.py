"""Turn cells into vLLM requests, and refuse a model that vLLM would read or steer differently."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import isfinite
from typing import Any

import numpy as np

from steering.datasets import pictures
from steering.errors import InputError, SampleError
from steering.identity import digest
from steering.models.answer_tokens import AnswerTokens
from steering.models.preprocessor import Preprocessor
from steering.models.processors import IMAGE_BACKEND
from steering.models.targets import Tokens
from workers.edits import Edit, Rewrite, Steer
from workers.engine import ALIKE_OPTIONS, NOT_FINITE, Engine, Reply, Request, Setup

# By default vLLM reports usage and listens on a routable address. It reads these when it is imported.
ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "USE_HUB_KERNELS": "0",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",  # Or every worker on a machine would take the same cores.
}
MOST_IMAGES = 4  # in a question. vLLM sets memory aside for them.
GRAPH_VERSION = 2  # Raise it when the injection adds other operations to a block.
# The prefix cache would serve one cell's keys and values to another.
DEFAULTS: dict[str, Any] = {"max_model_len": -1, "enable_prefix_caching": False}
DEVICE_DEFAULTS: dict[str, dict[str, Any]] = {
    "cpu": {"kv_cache_memory_bytes": 2 << 30, "enforce_eager": True, "block_size": 32},  # Compiling takes 90 s there.
    "cuda": {},
}


@dataclass(frozen=True)
class Call:
    """One cell on one sample, as vLLM takes it."""

    prompt: dict[str, Any]
    params: Any
    prompt_ids: list[int]  # as transformers reads the prompt
    prefill_ids: list[int]
    answer_tokens: AnswerTokens
    answers_at_once: bool


def _can_run(edit: Edit | None) -> bool:
    if isinstance(edit, Steer):
        return edit.operation == "add" and not edit.keep_norm
    return edit is None or isinstance(edit, Rewrite)


def _steering(steer: Steer, tokens: Tokens) -> tuple[int, bytes, bytes, bool]:
    """As the injection reads it."""
    deltas = np.stack([steer.delta_at(layer) for layer in steer.layers])
    return steer.layer, deltas.tobytes(), tokens.select(steer.target).tobytes(), steer.steers_reply


class VllmEngine(Engine):
    """The model lives in a process of vLLM's own, which patches torch and ends with `close`."""

    def __init__(self, llm: Any, preprocessor: Preprocessor) -> None:
        self.llm = llm
        self.preprocessor = preprocessor

    def close(self) -> None:
        """Dropping the engine is not enough: errors that vLLM keeps from its imports refer to it."""
        self.llm.llm_engine.engine_core.shutdown()

    @classmethod
    def load(cls, setup: Setup) -> "VllmEngine":
        if setup.refusal:
            raise InputError(setup.refusal)
        os.environ.update(ENVIRONMENT)
        from vllm import LLM

        family = setup.checkpoint.family
        folder = setup.checkpoint.fetch()
        seeing = {"mm_processor_kwargs": IMAGE_BACKEND | setup.processor, "limit_mm_per_prompt": {"image": MOST_IMAGES}}
        llm = LLM(
            str(folder),
            dtype=setup.dtype,
            trust_remote_code=setup.checkpoint.trusted,
            load_format="safetensors",
            generation_config="vllm",  # not the checkpoint's sampling and penalties
            worker_cls=f"workers.vllm.{setup.device}.SteeringWorker",
            distributed_executor_backend="mp" if setup.devices > 1 else "uni",
            # Part of the key of vLLM's compile cache, so that a graph without steering is never taken for ours.
            additional_config={"steering": GRAPH_VERSION},
            disable_log_stats=True,
            **(seeing if family.sees else {}),
            **DEFAULTS | DEVICE_DEFAULTS[setup.device] | setup.options,
        )
        engine = cls(llm, Preprocessor.load(setup.checkpoint, setup.processor))
        engine._check_steering(setup.checkpoint.width)
        return engine

    def _check_steering(self, width: int) -> None:
        """The steering leans on vLLM's internals. Never run unsteered in silence if they have moved."""
        shove = Steer(np.random.default_rng(0).normal(size=width).astype(np.float32), 0, 100.0, "text")
        calls = self.prepare(Request(0, (), "Does the vector arrive?", 1, [None, shove]))
        plain, shoved = (self.generate([call])[0].cumulative_logprob for call in calls if isinstance(call, Call))
        if plain == shoved:
            raise InputError("steering has no effect in this version of vLLM; use the engine 'fork' or 'reference'")

    def answer(self, requests: Sequence[Request]) -> list[list[Reply]]:
        prepared = [self.prepare(request) for request in requests]
        replies: dict[int, Reply] = {}
        together: list[Call] = []
        for request, calls in zip(requests, prepared, strict=True):
            for edit, call in zip(request.edits, calls, strict=True):
                if isinstance(call, Call) and request.must_reproduce(edit):
                    replies[id(call)] = self._reply(call, self.generate([call])[0])
                elif isinstance(call, Call):
                    together.append(call)
        replies.update(zip(map(id, together), map(self._reply, together, self.generate(together)), strict=True))
        return [[call if isinstance(call, Reply) else replies[id(call)] for call in calls] for calls in prepared]

    def prepare(self, request: Request) -> list[Call | Reply]:
        """Return a call for each edit, or the reason why there is none."""
        from vllm import SamplingParams

        answer_tokens = self.preprocessor.answer_tokens(request.answers)
        prefill_ids = self.preprocessor.prefill_ids(request.framing)

        @cache
        def seen() -> dict[str, Any]:
            # With ids, vLLM need not hash an image for every cell. A reused id would serve the old image.
            images, ids = zip(*((pictures.decode(image), digest(image)) for image in request.images), strict=True)
            return {"multi_modal_data": {"image": list(images)}, "multi_modal_uuids": {"image": list(ids)}}

        @cache
        def prompts(text: str) -> tuple[dict[str, Any], list[int], Tokens]:
            if len(request.images) > MOST_IMAGES:
                raise SampleError(f"the engine 'vllm' takes up to {MOST_IMAGES} images in a question")
            ours = request.prompt(self.preprocessor, text)
            limit = self.llm.model_config.max_model_len
            if len(ours) + request.max_new_tokens > limit:
                raise SampleError(f"{len(ours)} prompt tokens and the reply exceed vLLM's max_model_len of {limit}")
            templated = self.preprocessor.template(len(request.images), text, request.framing)
            ids = self.preprocessor.tokenizer.encode(
                templated, add_special_tokens=self.preprocessor.lacks_bos(templated)
            )
            theirs = {"prompt_token_ids": ids + prefill_ids} | (seen() if request.images else {})
            return theirs, ours.inputs["input_ids"][0].tolist(), ours.tokens

        def call(edit: Edit | None) -> Call | Reply:
            if request.watched or not _can_run(edit):
                raise InputError("the engine 'vllm' runs only added vectors and prompts")
            if request.answers_at_once and not answer_tokens.names:
                return Reply(error=ALIKE_OPTIONS)
            try:
                prompt, prompt_ids, tokens = prompts(request.text_for(edit))
                steering = _steering(edit, tokens) if isinstance(edit, Steer) else None
            except SampleError as error:
                return Reply(error=str(error))
            params = SamplingParams(
                temperature=0,
                max_tokens=request.max_new_tokens,
                stop_token_ids=self.preprocessor.end_ids,
                ignore_eos=True,  # `stop_token_ids` has all the ends that transformers heeds, and no others.
                detokenize=False,
                logprobs=len(answer_tokens.names),  # With none, the chosen token's still shows if it is not finite.
                logprob_token_ids=list(answer_tokens.names) or None,
                extra_args={"steering": steering},
            )
            return Call(prompt, params, prompt_ids, prefill_ids, answer_tokens, request.answers_at_once)

        return [call(edit) for edit in request.edits]

    def generate(self, calls: Sequence[Call]) -> list[Any]:
        outputs = self.llm.generate([call.prompt for call in calls], [call.params for call in calls], use_tqdm=False)
        if any(list(output.prompt_token_ids) != call.prompt_ids for call, output in zip(calls, outputs, strict=True)):
            raise InputError("vLLM reads this model's prompts differently from transformers; choose another engine")
        return [output.outputs[0] for output in outputs]

    def _reply(self, call: Call, output: Any) -> Reply:
        if not isfinite(output.cumulative_logprob):
            return Reply(error=NOT_FINITE)
        text = self.preprocessor.text([*call.prefill_ids, *output.token_ids])
        is_cut = output.token_ids[-1] not in self.preprocessor.end_ids
        answers = call.answer_tokens
        for token, entries in zip(output.token_ids, output.logprobs, strict=True):
            if call.answers_at_once or token in answers.names:
                logprobs = np.array([entries[answer].logprob for answer in answers.names])
                return Reply(text, logprobs=answers.by_answer(logprobs), is_cut=is_cut)
        return Reply(text, is_cut=is_cut)
