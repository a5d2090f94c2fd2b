"""IR to a JavaScript module that builds the graph with WebNN."""
