"""Reserved for a reproduction."""

REPRODUCTIONS: list = []
