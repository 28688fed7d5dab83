"""Files to tables.

`formats` picks the reader. `delimited` and `workbooks` cut a file into cells, `header` and `layout` find the
table among them, and `outof.data.cells` says what each column spells.
"""

from outof.data.files.formats import read_table

__all__ = ["read_table"]
