"""What all commands share: the warehouse option, output, and how they stop."""

import io
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

import warehouse
from steering.errors import InputError
from warehouse.display import Grid, plain

FAILURES = 1
BAD_INPUT = 2
SIGNALLED = 128
RESULTS = Path("results")

Root = Annotated[Path, typer.Option("--warehouse", help="The folder that holds warehouse.duckdb.")]


def show(*items: Grid | Text | str, stderr: bool = False) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a terminal that lacks some character
    # In a pipe nothing is folded, so that each row stays one line.
    console = Console(stderr=stderr, width=None if sys.stdout.isatty() else 10_000)
    for item in items:
        console.print(plain(item) if isinstance(item, str) else item, soft_wrap=isinstance(item, str))


def stop(message: str, code: int) -> typer.Exit:
    show(message, stderr=True)
    return typer.Exit(code)


@contextmanager
def explained(*also: type[Exception]) -> Iterator[None]:
    expected: tuple[type[Exception], ...] = (InputError, warehouse.WarehouseError, *also)
    try:
        yield
    except expected as error:
        raise stop(f"error: {error}", BAD_INPUT) from error


@contextmanager
def interruptible(advice: str) -> Iterator[None]:
    """Take SIGTERM as Ctrl-C, and say how to go on after either."""
    signals = [signal.SIGINT]

    def terminate(*_: object) -> None:
        signals.append(signal.SIGTERM)
        signal.raise_signal(signal.SIGINT)

    # A shell starts background commands with SIGINT ignored.
    handlers = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: terminate}
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}  # type: ignore[arg-type]
    try:
        yield
    except KeyboardInterrupt as error:
        raise stop(f"Interrupted. {advice}", SIGNALLED + signals[-1]) from error
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
