"""`saferes run`: following a whole program and its children, and judging what they hold.

Clocks are imported by name here, since the program may mock those in `time`.
"""
