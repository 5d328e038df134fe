"""What reading from any time-series database takes: retries, windows of time, and the Parquet file that results."""
