"""The entries of the table, one file a family."""
