from functools import cache

import pytest

from steering.checkpoint import pin


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """Builds a family's tiny checkpoint on first use."""

    @cache
    def build(family, **sizes):
        from tests import tiny

        folder = tiny.save(family, tmp_path_factory.mktemp(family), **sizes)
        return pin(str(folder), folder)

    return build
