"""Images and strided views, against the raw bindings and CuPy."""
