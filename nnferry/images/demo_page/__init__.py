"""A page that runs a WebNN module on a picture."""
