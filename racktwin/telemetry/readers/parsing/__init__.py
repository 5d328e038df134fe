"""What all formats share: bytes, tables, columns, times, numbers and units."""
