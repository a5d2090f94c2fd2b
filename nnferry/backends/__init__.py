"""What each back end accepts."""
