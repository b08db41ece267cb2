"""What `saferes run` found, as data, text and a page."""
