"""The layers of versions 10 and 11, one file a family."""
