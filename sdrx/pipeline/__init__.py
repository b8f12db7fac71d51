"""From aligned data to models: read it, prepare a problem, run the method, label the result."""
