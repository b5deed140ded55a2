import os
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest

from steering.models.checkpoint import pin


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """Builds a family's tiny checkpoint on first use."""

    @cache
    def build(family, **variant):
        from tests import tiny

        folder = tiny.save(family, tmp_path_factory.mktemp(family), **variant)
        return pin(str(folder), folder)

    return build


@pytest.fixture(scope="session")
def ray_address():
    """One private Ray, which the whole run shares."""
    from orchestrator.cluster.connection import private_ray

    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("CUDA_VISIBLE_DEVICES", "")
            stack.enter_context(private_ray())
        import ray

        yield ray.get_runtime_context().gcs_address


@pytest.fixture(scope="session")
def benchmarks(tmp_path_factory):
    """A folder with a stand-in for each benchmark's repository."""
    from tests import stand_ins

    stand_ins.write_datasets(folder := tmp_path_factory.mktemp("hub") / "datasets")
    return folder


@pytest.fixture(autouse=True)
def hidden_gpus(request, monkeypatch):
    """Jobs run on the CPU on every machine. Only the tests that take a `device` use a GPU."""
    if "device" not in request.fixturenames:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    """Models that the hub has served stay where they are."""
    monkeypatch.setenv("HF_HOME", os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
