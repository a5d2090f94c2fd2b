"""Exact replacements for operators that a target refuses. Legalization tries every rule of every file here."""
