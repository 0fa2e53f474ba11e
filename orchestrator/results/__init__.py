"""The Parquet store, which is the source of truth for results, and its mirror in MLflow."""
