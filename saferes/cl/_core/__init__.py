"""What stands behind the names of `saferes.cl`."""
