"""Cuts a file at inner tensors with its own library, so that every node stays as the file has it."""
