"""Tables from files as people save them, and from other libraries."""

from outof.tables.files import read_table
from outof.tables.frames import as_frame

__all__ = ["as_frame", "read_table"]
