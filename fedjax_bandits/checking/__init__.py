"""Finding the faults in an algorithm."""
