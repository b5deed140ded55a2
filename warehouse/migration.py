"""Bring a database of an older format up to this release's, by the numbered steps in migrations/."""

import duckdb

from warehouse import parts
from warehouse.database import FORMAT, MIGRATIONS, VIEWS, run_files
from warehouse.folder import Folder
from warehouse.glossary import describe


def migrate(connection: duckdb.DuckDBPyConnection, folder: Folder, version: int) -> None:
    """Upgrade the database that is attached as `disk`, and take in the folder's parts of each format on the way.

    Each step is one transaction, so a kill leaves the file whole, in one format or the next.
    """
    connection.execute("USE disk")
    for old in range(version, FORMAT):
        waiting = parts.find_waiting(folder, connection, old)
        connection.execute("BEGIN")
        parts.ingest(connection, waiting)
        run_files(connection, [MIGRATIONS[old + 1]])
        connection.execute("UPDATE stored.format SET version = ?", [old + 1])
        if old + 1 == FORMAT:
            run_files(connection, VIEWS)
            describe(connection)
        connection.execute("COMMIT")
