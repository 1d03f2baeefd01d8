"""The pure driver: one seed of one algorithm, played in rounds or in stretches."""
