"""What algorithms are made of: choices, models, servers, triggers and batch plans."""
