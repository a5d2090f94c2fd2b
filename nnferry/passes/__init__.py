"""Rewrites of the IR, and the engines that run them."""
