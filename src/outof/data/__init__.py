"""Tables from files as people save them, and from other libraries."""

from outof.data.files import read_table
from outof.data.frames import as_frame

__all__ = ["as_frame", "read_table"]
