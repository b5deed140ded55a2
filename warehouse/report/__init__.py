"""A job's report: tables in four formats, figures in two, and one page with everything."""

import csv
import hashlib
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import duckdb

from warehouse import query
from warehouse.database import TABLES
from warehouse.display import Grid, escape
from warehouse.folder import commit
from warehouse.report import answers, breakdown, details, findings, latex, layouts, similarity, verdicts
from warehouse.report.rows import fetch

PAGE = "index.html"
STAMP = ".contents.json"


class Report:
    def __init__(self, connection: duckdb.DuckDBPyConnection, job: str) -> None:
        self.connection = connection
        self.job = job
        self.entries = fetch(connection, "FROM entries WHERE job = ? ORDER BY position", job)
        averaged = any(entry.kind in ("transfer", "lora") for entry in self.entries)
        averages = fetch(connection, "FROM averages WHERE job = ?", job) if averaged else []
        public = any(entry.source.startswith("cv_") or entry.tuning_source.startswith("cv_") for entry in self.entries)
        compared = fetch(connection, "FROM comparison WHERE job = ? ORDER BY position", job) if public else []
        self.results = verdicts.main_results(self.entries)
        self.sections = {
            "Verdicts": [verdicts.overview(self.results)] if self.results else [],
            "Warnings": list(findings.warnings(connection, job)),
            "Results": list(layouts.tables(self.entries, averages)),
            "Breakdowns": list(breakdown.tables(connection, job, self.entries)),
            "Answers": list(answers.tables(connection, job, self.results)),
            "Beside the paper": list(layouts.comparisons(compared, self.entries)),
            "Cells and checks": list(details.tables(self.entries)),
            "Other studies": [
                *similarity.accuracies(connection, job, self.entries),
                *similarity.alignments(connection, job),
                *findings.tables(connection, job),
            ],
        }

    def summary(self) -> Iterator[Grid | str]:
        """For a terminal. Studies that choose no cell show their tables only if there is nothing else."""
        yield from self.sections["Warnings"]
        if not self.results:
            yield from self.sections["Other studies"]
        elif len(self.results) > verdicts.MOST_LISTED:
            yield verdicts.counts(self.results)
        else:
            yield from self.sections["Verdicts"]
            yield from verdicts.sentences(self.results)

    def write(self, folder: Path) -> Path:
        """Bring the folder up to date, and return the page. Only files that an earlier report wrote are removed."""
        stamp = folder / STAMP
        state = self._state()
        before = json.loads(stamp.read_text()) if stamp.exists() else {"state": None, "files": []}
        if before["state"] != state or not all((folder / name).exists() for name in before["files"]):
            files = dict(self._files())
            for name, data in files.items():
                commit(folder / name, data if isinstance(data, bytes) else data.encode())
            for stale in folder.glob("*/*"):
                name = str(stale.relative_to(folder))
                if name in before["files"] and name not in files:
                    stale.unlink()
            commit(stamp, json.dumps({"state": state, "files": [*files]}).encode())
        return folder / PAGE

    def _state(self) -> str:
        """Rows are only ever added, so their counts and this package's code settle what a report holds."""
        counts = ", ".join(f"(SELECT count(*) FROM stored.{table})" for table in TABLES)
        stored = self.connection.sql(f"SELECT {counts}, (SELECT max(manifest) FROM stored.manifests)").fetchall()
        code = (file for file in sorted(Path(__file__).parents[1].rglob("*.*")) if file.suffix != ".pyc")
        return hashlib.sha256(b"".join([repr(stored).encode(), *map(Path.read_bytes, code)])).hexdigest()

    def _files(self) -> Iterator[tuple[str, str | bytes]]:
        from warehouse.report import figures, page  # matplotlib is slow to import.

        grids = [grid for section in self.sections.values() for grid in section]
        pictures = figures.draw(self.connection, self.job, self.entries)
        tables = dict(zip(_file_names("tables", (grid.name for grid in grids)), grids, strict=True))
        drawn = dict(zip(_file_names("figures", (picture.name for picture in pictures)), pictures, strict=True))
        for name, grid in tables.items():
            yield f"{name}.tex", latex.table(grid, label=name.removeprefix("tables/"))
            yield f"{name}.csv", _csv([grid.flat_header, *grid.rows])
        for name, picture in drawn.items():
            yield from ((f"{name}.{kind}", data) for kind, data in picture.files.items())
        if self.entries:
            values = (["" if value is None else str(value) for value in vars(e).values()] for e in self.entries)
            yield "entries.csv", _csv([vars(self.entries[0]), *values])
        images = (f"![]({name}.png)\n\n{escape(picture.caption)}\n" for name, picture in drawn.items())
        sentences = verdicts.sentences(self.results)
        opening = [f"# {escape(self.job)}\n", *(f"{escape(sentence)}\n" for sentence in sentences)]
        yield "report.md", "\n".join([*opening, *(grid.markdown() for grid in grids), *images])
        yield (
            "report.tex",
            latex.document(self.job, sentences, [*tables], [(name, p.caption) for name, p in drawn.items()]),
        )
        yield PAGE, page.render(self.connection, self.job, self.entries, self.sections, pictures)


def _file_names(folder: str, names: Iterable[str]) -> Iterator[str]:
    """Names that any file system and LaTeX will take, and that differ."""
    seen: Counter[str] = Counter()
    for name in names:
        plain = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")[:120] or "untitled"
        seen[plain] += 1
        suffix = f"--{seen[plain]}" if seen[plain] > 1 else ""
        yield f"{folder}/{plain}{suffix}"


def _csv(rows: Iterable[Iterable[str]]) -> bytes:
    out = io.StringIO()
    csv.writer(out).writerows(map(query.inert, row) for row in rows)
    return out.getvalue().encode("utf-8-sig")  # Without the mark, Excel misreads the daggers.
