"""What `saferes run` costs a program."""
