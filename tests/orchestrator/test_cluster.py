import io
import os
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from rich.console import Console

from orchestrator.cluster import Node, place
from orchestrator.progress import Display, Tally
from steering.errors import InputError

GB = 1 << 30


def shares(nodes, gpus, wanted=None, weights=GB):
    return [(node.id, cpus) for node, cpus in place(nodes, gpus, weights, wanted)]


def test_each_gpu_gets_a_worker():
    nodes = [Node("head", 4, 0, 16 * GB), Node("a", 64, 2, 500 * GB), Node("b", 3, 1, 50 * GB)]
    assert shares(nodes, 1) == [("a", 8), ("a", 8), ("b", 3)]
    assert shares(nodes, 2) == [("a", 16)]
    with pytest.raises(InputError, match="needs 4 worker"):
        shares(nodes, 1, 4)


def test_cpu_workers_are_limited_by_cores_and_by_memory():
    assert shares([Node("a", 2, 0, 4 * GB)], 0) == [("a", 2)]
    assert shares([Node("a", 2, 0, 16 * GB)], 0) == [("a", 1)] * 2
    assert shares([Node("a", 32, 0, 70 * GB)], 0) == [("a", 3)] * 10
    assert shares([Node("a", 32, 0, 100 * GB)], 0, weights=40 * GB) == [("a", 16)] * 2
    assert shares([Node("a", 2, 0, 4 * GB)], 0, 3) == [("a", 0.66)] * 3


def test_the_dashboard_asks_for_the_token(ray_address):
    import ray

    url = f"http://{ray.init(ray_address, ignore_reinit_error=True).dashboard_url}/api/jobs/"
    token = Path(os.environ["RAY_AUTH_TOKEN_PATH"])
    assert token.stat().st_mode & 0o077 == 0
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen(url)
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token.read_text()}"})
    assert urllib.request.urlopen(request).status == 200


@pytest.mark.parametrize("terminal", [False, True])
def test_the_display_gives_progress_rate_time_left_and_the_leader(terminal):
    tally = Tally(remaining=600, remaining_cost=600, leading="[red]layer 7")
    tally.pairs.add(100, 10)
    tally.cost.add(100, 10)
    display = Display(Console(file=io.StringIO(), force_terminal=terminal, force_interactive=terminal, _environ={}))
    display.show(tally)
    display.close()
    shown = display.console.file.getvalue()
    assert "100 answered, 10.0/s, up to 600 left (60 s)" in shown
    assert "leading: [red]layer 7" in shown
    assert ("\x1b" in shown) == terminal
