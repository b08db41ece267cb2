"""Launches, temporaries, replays and transfers, against the libraries that saferes replaces."""
