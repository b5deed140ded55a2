from functools import cache

import pytest

from steering.checkpoint import pin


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
    from orchestrator.cluster import private_ray

    with private_ray():
        import ray

        yield ray.get_runtime_context().gcs_address
