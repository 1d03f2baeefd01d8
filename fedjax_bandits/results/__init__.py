"""Results: the dataset, and its statistics, plots, tables and files."""
