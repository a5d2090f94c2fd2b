"""A page that runs a model on a picture, in the browser."""
