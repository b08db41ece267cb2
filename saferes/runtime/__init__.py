"""Sessions and their resources. Nothing here asks which backend it is on."""
