"""The papers' figures, experiment files, and the folder that their results go to."""
