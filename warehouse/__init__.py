"""The warehouse: one DuckDB file of answers, with the views that turn them into results."""

from warehouse.folder import WarehouseError
from warehouse.reader import connect as open

__all__ = ["WarehouseError", "open"]
