"""The host side of a mirror: where each host object lies in a block, and how edits change that."""
