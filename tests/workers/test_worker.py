import hashlib
import weakref

import pytest
import torch

from steering.hub import HubFiles
from tests import servers
from tests.workers.grid import requests
from workers.downloader import Downloader, Transfer
from workers.engine import Setup
from workers.vllm.injection import checked_stream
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


def test_a_vllm_block_that_returns_anything_but_a_pair_is_an_error():
    states = torch.zeros(2, 4)
    assert checked_stream((states, states)) == (states, states)
    with pytest.raises(TypeError, match="do not return hidden states and a residual"):
        checked_stream(states)


def test_a_downloader_fills_the_cache_and_tells_how_far_it_is(tmp_path, monkeypatch):
    (tmp_path / "hub/models/some/model").mkdir(parents=True)
    (tmp_path / "hub/models/some/model/model.safetensors").write_bytes(bytes(5000))
    files = HubFiles("some/model", hashlib.sha1(b"some/model").hexdigest(), ("model.safetensors",))
    downloader = Downloader()
    seen = []
    download = HubFiles.download

    def watched(*arguments):
        download(*arguments)
        seen.extend(downloader.progress())

    with servers.Hub(tmp_path / "hub") as hub:
        address = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", address)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(HubFiles, "download", watched)
        downloader.download(files)
    assert files.uncached() == []
    assert seen == [Transfer("some/model/model.safetensors", 5000, 5000)]
