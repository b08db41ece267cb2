"""Codecs, which write host values into a block and read them back, and the plan that runs them."""
