"""Image datasets, corruptions and stream orders. This package does not depend on methods, Ray or MLflow."""
