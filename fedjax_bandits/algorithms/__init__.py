"""One published algorithm a file, and the steps that they share."""
