"""Struct layout, C declarations, packing and unpacking. Nothing here needs a device."""
