"""Results as CSV, Parquet and AnnData."""
