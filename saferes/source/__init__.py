"""Dialects, signatures and layout probes, as text. Nothing here needs a device."""
