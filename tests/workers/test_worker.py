import weakref

from tests.workers.grid import requests
from workers.engine import Setup
from workers.worker import Worker


def test_a_model_stays_loaded_until_another_is_needed_and_then_is_freed(checkpoint):
    worker, batch = Worker(), requests("llama", alphas=[1.0])[:1]
    llama, gemma = (Setup(checkpoint(family), "fork", "float32", "cpu") for family in ("llama", "gemma2"))
    first = worker.answer(llama, batch).replies
    network = weakref.ref(worker.loaded[llama.key].model.network)
    assert worker.answer(llama, batch).replies == first
    assert network() is worker.loaded[llama.key].model.network
    assert worker.answer(gemma, batch).replies != first
    assert network() is None
