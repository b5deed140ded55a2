import os
import shutil

import pytest

from tests.project import HUB_TOKEN, Project


@pytest.fixture
def project(tmp_path, checkpoint):
    return Project(tmp_path, checkpoint("idefics3").location, checkpoint("llama").location)


@pytest.fixture(scope="session")
def first(tmp_path_factory, checkpoint, ray_address):
    """The project's job, run undisturbed."""
    project = Project(tmp_path_factory.mktemp("first"), checkpoint("idefics3").location, checkpoint("llama").location)
    project.output = project.run("submit", project.job, "--address", ray_address, env=os.environ | HUB_TOKEN)
    return project


@pytest.fixture
def finished(first, project):
    """The finished job, in another folder."""
    shutil.copytree(first.warehouse, project.warehouse)
    return project


@pytest.fixture
def submit(ray_address):
    return lambda project, *words, **options: project.run(
        "submit", project.job, "--address", ray_address, *words, **options
    )
