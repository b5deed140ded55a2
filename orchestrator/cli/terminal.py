"""What all commands share: the warehouse option, output, and how they stop."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

import warehouse
from steering.errors import InputError
from warehouse.display import Grid, plain

FAILURES, BAD_INPUT, INTERRUPTED = 1, 2, 130
RESULTS = Path("results")

Root = Annotated[Path, typer.Option("--warehouse", help="The folder that holds warehouse.duckdb.")]


def show(*items: Grid | str, stderr: bool = False) -> None:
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
