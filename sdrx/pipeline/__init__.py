"""From a table to a fit: read it, prepare a problem, run the method, add the link."""
