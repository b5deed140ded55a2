"""More nodes for the private Ray that this process runs, all on loopback."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil


@contextmanager
def extra_node(cpus: int, gigabytes: int = 8) -> Iterator[str]:
    """Yield the node's id. It is killed without warning, as a preempted machine would be."""
    import ray
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    assert os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0", "start Ray with private_ray()"
    offer: dict[str, Any] = {"num_cpus": cpus, "memory": gigabytes << 30, "object_store_memory": 80 << 20}
    ports: dict[str, Any] = dict.fromkeys(["min_worker_port", "max_worker_port", "dashboard_agent_listen_port"], 0)
    head = ray.get_runtime_context().gcs_address
    local: dict[str, Any] = {"gcs_address": head, "node_ip_address": "127.0.0.1", "include_log_monitor": False}
    settings = RayParams(num_gpus=0, **local, **offer, **ports)
    node = Node(settings, shutdown_at_exit=False, spawn_reaper=False)
    try:
        yield node.node_id
    finally:
        raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
        for process in [raylet, *raylet.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        node.kill_all_processes(check_alive=False)
