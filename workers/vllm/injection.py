"""Inside vLLM's worker: before each step, mark which rows of the flattened batch are steered, where and by what."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

UNSTEERED = -1

Stream = tuple[Tensor, Tensor]  # vLLM's blocks return two tensors whose sum is the residual stream.


def checked_stream(output: Any) -> Stream:
    """A lone tensor would unpack too, along its rows, so the kind of output is checked."""
    is_pair = isinstance(output, tuple) and len(output) == 2 and all(isinstance(part, Tensor) for part in output)
    if not is_pair or output[0].dim() != 2 or output[0].shape != output[1].shape:
        raise TypeError("this vLLM's blocks do not return hidden states and a residual; use the engine 'fork'")
    return output[0], output[1]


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
        self.row_layer = torch.full((rows, 1), UNSTEERED, dtype=torch.int32, device=self.device)
        self.row_delta = torch.zeros(rows, width, dtype=config.model_config.dtype, device=self.device)
        self.steered: dict[str, tuple[int, Tensor, np.ndarray]] = {}  # by request: layer, delta and prompt mask

        # Wrap the blocks now, before torch.compile traces them.
        model = runner.get_model()
        language = model.get_language_model() if hasattr(model, "get_language_model") else model
        for layer, block in enumerate(getattr(language, "model", language).layers):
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
            self._mark((request, int(computed[n]), counts[request]) for n, request in enumerate(batch.req_ids))
            return prepared

        setattr(runner, name, prepare_and_mark)

    def execute_model(self, scheduled: Any, *args: Any, **kwargs: Any) -> Any:
        for request in scheduled.finished_req_ids:
            self.steered.pop(request, None)
        for new in scheduled.scheduled_new_reqs:
            extra = new.sampling_params.extra_args if new.sampling_params else None
            steering = (extra or {}).get("steering")
            if steering:
                layer, delta, mask = steering
                on_device = torch.tensor(np.frombuffer(delta, np.float32)).to(self.row_delta)
                self.steered[new.req_id] = layer, on_device, np.frombuffer(mask, bool)
        return super().execute_model(scheduled, *args, **kwargs)  # type: ignore[misc]

    def _steering(self, forward: Callable[..., Stream], layer: int) -> Callable[..., Stream]:
        row_layer = self.row_layer
        row_delta = self.row_delta

        def steered(*args: Any, **kwargs: Any) -> Stream:
            hidden, residual = checked_stream(forward(*args, **kwargs))
            rows = hidden.shape[0]
            return torch.where(row_layer[:rows] == layer, hidden + row_delta[:rows], hidden), residual

        return steered

    def _mark(self, spans: Iterable[tuple[str, int, int]]) -> None:
        """Each span is a request, the position that it has reached, and its tokens in this step.

        Going by position keeps this right when a prompt is read in chunks, or again after a preemption.
        """
        self.row_layer.fill_(UNSTEERED)
        first_row = 0
        for request, position, count in spans:
            if request in self.steered:
                layer, delta, mask = self.steered[request]
                offsets = np.flatnonzero(mask[position : position + count])  # none past the prompt
                if len(offsets):
                    rows = torch.from_numpy(first_row + offsets).to(self.device)
                    self.row_layer[rows] = layer
                    self.row_delta[rows] = delta
            first_row += count
