import os

import pytest

from orchestrator.cluster.placement import Node, Resources, placements, vacancies
from tests import made_up_gpus
from workers.hardware import allotment

GB = 1 << 30


def shares(nodes, gpus, wanted=None, weights=GB):
    return [(place.node.id, place.cpus) for place in placements(nodes, Resources(gpus, weights, wanted))]


def test_each_gpu_gets_a_worker():
    nodes = [Node("head", 4, 0, 16 * GB), Node("a", 64, 2, 500 * GB), Node("b", 3, 1, 50 * GB)]
    assert shares(nodes, 1) == shares(nodes, 1, 4) == [("a", 8), ("a", 8), ("b", 3)]
    assert shares(nodes, 2) == [("a", 16)]
    assert shares(nodes, 4) == []


def test_cpu_workers_are_limited_by_cores_and_by_memory():
    assert shares([Node("a", 2, 0, 4 * GB)], 0) == [("a", 2)]
    assert shares([Node("a", 2, 0, 16 * GB)], 0) == [("a", 1)] * 2
    assert shares([Node("a", 32, 0, 70 * GB)], 0) == [("a", 3)] * 10
    assert shares([Node("a", 32, 0, 100 * GB)], 0, weights=40 * GB) == [("a", 16)] * 2
    assert shares([Node("a", 2, 0, 5 * GB)], 0, 3) == shares([Node("a", 2, 0, 5 * GB)], 0, 99) == [("a", 0.66)] * 3
    assert shares([Node("a", 2, 0, 4 * GB)], 0, weights=40 * GB) == []


def test_only_places_that_are_free_are_filled():
    old, new = Node("old", 2, 2, 50 * GB), Node("new", 2, 2, 50 * GB)
    for wanted, opened in [(None, ["old", "new", "new"]), (2, ["old"]), (1, [])]:
        need = Resources(1, GB, wanted)
        assert [place.node.id for place in vacancies([old, new], need, placements([old], need)[:1])] == opened


@pytest.mark.parametrize(
    ("variables", "allotted"),
    [
        ({}, {"num_gpus": 4}),
        ({"SLURM_JOB_ID": "7", "SLURM_CPUS_ON_NODE": "8", "SLURM_CPUS_PER_TASK": "4"}, {"num_cpus": 4, "num_gpus": 0}),
        ({"SLURM_JOB_ID": "7", "SLURM_GPUS_ON_NODE": "4", "CUDA_VISIBLE_DEVICES": "2,3"}, {"num_gpus": 2}),
        ({"SLURM_JOB_ID": "7", "CUDA_VISIBLE_DEVICES": "NoDevFiles"}, {"num_gpus": 0}),
        ({"SLURM_MEM_PER_NODE": "10240"}, {"num_gpus": 4, "_memory": 8 * GB, "object_store_memory": GB}),
    ],
)
def test_a_private_ray_takes_only_what_slurm_allotted(monkeypatch, variables, allotted):
    made_up_gpus.install(monkeypatch, [80] * 4)
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert allotment() == allotted
