"""The layers of versions 2 to 7. Those that mean the same as their successors borrow their converters."""
