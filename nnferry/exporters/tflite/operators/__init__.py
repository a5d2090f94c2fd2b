"""The entries of the table, one file a family. Types and ranks are those that LiteRT's own kernels take."""
