"""Takes a machine that has only Python to one that can run saferes. Standard library only."""
