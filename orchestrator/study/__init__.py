"""Reading and validating a study, and expanding it into trials."""
