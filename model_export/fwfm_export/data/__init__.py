"""Users' files as one table, read in batches whose rows know their file and line."""

from fwfm_export.data.batch import Batch
from fwfm_export.data.table import Paths, Table, open_table
from fwfm_export.options import DataOptions

__all__ = ["Batch", "DataOptions", "Paths", "Table", "open_table"]
