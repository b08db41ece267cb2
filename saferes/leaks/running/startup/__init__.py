"""This folder goes on the PYTHONPATH of a watched program's children."""
