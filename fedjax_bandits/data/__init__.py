"""Files into arrays."""
