"""The catalog of methods, their options and name matching. Importing it does not import torch."""
