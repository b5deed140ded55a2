"""Make requests' prompts in other threads, while the model works on earlier ones."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from contextlib import suppress

from steering.errors import SampleError
from steering.models.preprocessor import Preprocessor, Prompt
from workers.engine import Request


class PromptsAhead:
    """The questions on one image go to one thread, which then prepares that image only once."""

    def __init__(self, preprocessor: Preprocessor, requests: Iterable[Request], pool: Executor) -> None:
        self.preprocessor = preprocessor
        by_images = defaultdict(list)
        for request in requests:
            by_images[request.images].append(request)
        self.coming = {images: pool.submit(self._make, alike) for images, alike in by_images.items()}

    def _make(self, requests: Sequence[Request]) -> dict[int, Prompt]:
        prompts = {}
        for request in requests:
            with suppress(SampleError):  # It fails again in `take`, where the error costs only its own request.
                prompts[request.key] = request.prompt(self.preprocessor)
        return prompts

    def take(self, request: Request) -> Prompt:
        made = self.coming[request.images].result() if request.images in self.coming else {}
        return made.pop(request.key, None) or request.prompt(self.preprocessor)
