import io

import pytest
from rich.console import Console

from orchestrator.run.progress import Display, Tally


@pytest.mark.parametrize("terminal", [False, True])
def test_the_display_gives_progress_rate_time_left_and_the_leader(terminal):
    tally = Tally(leading="[red]layer 7")
    tally.pairs.add(100, 10)
    tally.work.add(5, 10)
    tally.expect(pairs=600, work=60, workers=2)
    display = Display(Console(file=io.StringIO(), force_terminal=terminal, force_interactive=terminal, _environ={}))
    display.show(tally)
    display.close()
    shown = display.console.file.getvalue()
    assert "100 answered, 10.0/s, about 600 left (60 s)" in shown
    assert "leading: [red]layer 7" in shown
    assert ("\x1b" in shown) == terminal


def test_the_bar_does_not_go_back_when_a_search_needs_more_than_was_expected():
    tally = Tally()
    tally.work.add(10, 1)
    tally.expect(pairs=10, work=10, workers=1)
    tally.expect(pairs=30, work=30, workers=1)
    assert (tally.share_done, tally.seconds_left) == (0.5, pytest.approx(3))
