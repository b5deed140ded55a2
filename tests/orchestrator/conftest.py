import pytest

from tests.project import Project


@pytest.fixture
def project(tmp_path, checkpoint):
    return Project(tmp_path, checkpoint("idefics3").location, checkpoint("llama").location)
