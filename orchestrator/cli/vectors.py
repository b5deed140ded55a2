"""Commands that move vectors in and out of a warehouse."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import warehouse
from orchestrator.cli.terminal import RESULTS, Root, explained, show
from steering.errors import InputError
from warehouse.folder import Folder, commit

app = typer.Typer(help="List, export and import vectors, as safetensors or GGUF control vectors.", no_args_is_help=True)


@contextmanager
def _stored_vectors(root: Path) -> Iterator[Any]:
    from orchestrator.run.exchange import StoredVectors

    has_vectors = Folder(root).vector("").exists()  # An import comes before any database.
    with explained(OSError), warehouse.open(root, missing_ok=has_vectors, described=False) as connection:
        yield StoredVectors(Folder(root), connection)


@app.command("list")
def list_vectors(root: Root = RESULTS) -> None:
    """List the stored vectors, and the cells that were chosen."""
    with _stored_vectors(root) as stored:
        show(*stored.listing())


@app.command()
def export(
    what: Annotated[str, typer.Argument(help="A vector's name, a cell's id, or a chosen cell as in target=image.")],
    out: Annotated[Path, typer.Argument(metavar="FILE", help="A name that ends in .safetensors or .gguf.")],
    root: Root = RESULTS,
) -> None:
    """Write a vector's every layer, or a cell with its layer, alpha and target."""
    from steering.vectors.files import SUFFIXES

    with _stored_vectors(root) as stored:
        if out.suffix not in SUFFIXES:
            raise InputError(f"{out}: expected a name that ends in {' or '.join(SUFFIXES)}")
        vector = stored.take(what)
        commit(out, vector.encode(out.suffix))
    cell = ": layer {layer}, alpha {alpha:g}, target {target}".format(**vector.about) if "alpha" in vector.about else ""
    loses_layer_0 = out.suffix == ".gguf" and 0 in vector.directions
    dropped = ", without layer 0, which GGUF cannot hold" if loses_layer_0 else ""
    show(f"Wrote {out}{cell}{dropped}")


@app.command("import")
def import_vector(
    file: Annotated[Path, typer.Argument(help="A .safetensors or .gguf file.")], root: Root = RESULTS
) -> None:
    """Check a vector and keep it in the warehouse. A job can also name its file directly."""
    from orchestrator.run.exchange import put

    with explained(OSError):
        kept = put(Folder(root), file)
    entry = f"{json.dumps(file.stem)}: {{vector: {json.dumps(str(kept.resolve()))}}}"
    show(f"Imported {kept.stem}. To sweep it, add this to a job:\nconcepts:\n  {entry}")
