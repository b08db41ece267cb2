"""The drop-in's machinery.

Attributes that it puts on pyopencl's objects begin with `_sr_`, because programs subclass those
classes and set attributes of their own.
"""
