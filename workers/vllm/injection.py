"""Inside vLLM's worker: before each step, mark which rows of the flattened batch are steered, where and by what."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

UNSTEERED = 0  # the slot whose deltas stay zero

Stream = tuple[Tensor, Tensor]  # vLLM's blocks return two tensors whose sum is the residual stream.


def checked_stream(output: Any) -> Stream:
    """A lone tensor would unpack too, along its rows, so the kind of output is checked."""
    is_pair = isinstance(output, tuple) and len(output) == 2 and all(isinstance(part, Tensor) for part in output)
    if not is_pair or output[0].dim() != 2 or output[0].shape != output[1].shape:
        raise TypeError("this vLLM's blocks do not return hidden states and a residual; use the engine 'fork'")
    return output[0], output[1]


class Steering(NamedTuple):
    layer: int  # the first that is steered
    deltas: Tensor  # [span, width]
    mask: np.ndarray  # over the prompt
    steers_reply: bool


class Injection:
    """Mixed into a vLLM worker class. Its buffers stay in place, so compiled and captured graphs read them too."""

    model_runner: Any
    vllm_config: Any
    device: torch.device

    def load_model(self, *args: Any, **kwargs: Any) -> None:
        super().load_model(*args, **kwargs)  # type: ignore[misc]
        config = self.vllm_config
        runner = self.model_runner
        rows = config.scheduler_config.max_num_batched_tokens + 1
        width = config.model_config.get_hidden_size()
        self.row_slots = torch.full((rows,), UNSTEERED, device=self.device)
        self.steered: dict[str, Steering] = {}  # by request
        self.slots: dict[str, int] = {}  # in `deltas`, of the requests in the latest step

        # Wrap the blocks now, before torch.compile traces them.
        model = runner.get_model()
        language = model.get_language_model() if hasattr(model, "get_language_model") else model
        blocks = getattr(language, "model", language).layers
        slots = 1 + config.scheduler_config.max_num_seqs
        self.deltas = torch.zeros(len(blocks), slots, width, dtype=config.model_config.dtype, device=self.device)
        for layer, block in enumerate(blocks):
            block.forward = self._steering(block.forward, layer)

        # Rows follow the runner's order, not the scheduler's, which is known only once it has prepared its inputs.
        second_runner = hasattr(runner, "prepare_inputs")
        name = "prepare_inputs" if second_runner else "_prepare_inputs"
        prepare = getattr(runner, name)

        def prepare_and_mark(scheduled: Any, *args: Any, **kwargs: Any) -> Any:
            prepared = prepare(scheduled, *args, **kwargs)
            batch = prepared if second_runner else runner.input_batch
            computed = batch.num_computed_prefill_tokens_np if second_runner else batch.num_computed_tokens_cpu
            counts = scheduled.num_scheduled_tokens
            self._mark([(request, int(computed[n]), counts[request]) for n, request in enumerate(batch.req_ids)])
            return prepared

        setattr(runner, name, prepare_and_mark)

    def execute_model(self, scheduled: Any, *args: Any, **kwargs: Any) -> Any:
        for request in scheduled.finished_req_ids:
            self.steered.pop(request, None)
        for new in scheduled.scheduled_new_reqs:
            extra = new.sampling_params.extra_args if new.sampling_params else None
            steering = (extra or {}).get("steering")
            if steering:
                layer, deltas, mask, steers_reply = steering
                by_layer = torch.tensor(np.frombuffer(deltas, np.float32)).view(-1, self.deltas.shape[2])
                self.steered[new.req_id] = Steering(layer, by_layer, np.frombuffer(mask, bool), steers_reply)
        return super().execute_model(scheduled, *args, **kwargs)  # type: ignore[misc]

    def _steering(self, forward: Callable[..., Stream], layer: int) -> Callable[..., Stream]:
        row_slots = self.row_slots
        deltas = self.deltas[layer]

        def steered(*args: Any, **kwargs: Any) -> Stream:
            hidden, residual = checked_stream(forward(*args, **kwargs))
            return hidden + deltas[row_slots[: hidden.shape[0]]], residual

        return steered

    def _mark(self, spans: Sequence[tuple[str, int, int]]) -> None:
        """Each span is a request, the position that it has reached, and its tokens in this step.

        Going by position keeps this right when a prompt is read in chunks, or again after a preemption.
        """
        row_slots = np.full(len(self.row_slots), UNSTEERED)
        self._fill_slots([request for request, _, _ in spans if request in self.steered])
        first_row = 0
        for request, position, count in spans:
            if request in self.steered:
                steering = self.steered[request]
                of_prompt = steering.mask[position : position + count]
                is_target = np.full(count, steering.steers_reply)
                is_target[: len(of_prompt)] = of_prompt
                row_slots[first_row : first_row + count][is_target] = self.slots[request]
            first_row += count
        self.row_slots.copy_(torch.from_numpy(row_slots))

    def _fill_slots(self, requests: Sequence[str]) -> None:
        """Give each of a step's requests a slot that holds its deltas. Those of the last step keep theirs."""
        self.slots = {request: self.slots[request] for request in requests if request in self.slots}
        free = set(range(self.deltas.shape[1])) - {UNSTEERED, *self.slots.values()}
        for request in requests:
            if request not in self.slots:
                steering = self.steered[request]
                slot = self.slots[request] = free.pop()
                self.deltas[:, slot] = 0
                self.deltas[steering.layer : steering.layer + len(steering.deltas), slot] = steering.deltas
