"""Ownership, release and counting. Nothing here knows about GPUs."""
