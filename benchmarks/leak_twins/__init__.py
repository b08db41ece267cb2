"""Programs over other people's libraries, each with a leaking and a clean twin.

A file in `programs` leaks only when it is given the argument `leak`. Its name starts with its
library, and one line ends in `# leaks, held by NAME`: the user's innermost line that makes the
leaked memory, and a word from the path to what holds it.
"""
