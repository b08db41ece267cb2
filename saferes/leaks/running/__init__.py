"""`saferes run`: following a whole program and its children, and judging what they hold."""
