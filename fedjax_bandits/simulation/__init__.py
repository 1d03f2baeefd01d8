"""Running algorithms: one pure rollout, and the host code that spreads many over devices."""
