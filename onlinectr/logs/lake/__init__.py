"""Delta and Iceberg tables: their current rows, and the rows that were appended since an earlier version."""
