"""The leaves of the core: what Python cannot say, or only slowly. They hold no logic.

Most exist twice under one name: `.pyx` for the compiled build, and `.py` for the interpreted one.
"""

from saferes.native import zeroed

compiled: bool = not zeroed.__file__.endswith((".py", ".pyc"))
