"""Exact rewrites that make a model faster in LiteRT, mostly by keeping it inside the XNNPACK delegate."""
