import io

import pytest
from rich.console import Console

from orchestrator.run.progress import Display, Tally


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
