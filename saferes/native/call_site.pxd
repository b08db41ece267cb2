cpdef tuple innermost_outside(tuple folders)
cpdef stack_key()
