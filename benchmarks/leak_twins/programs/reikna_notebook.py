"""A notebook cell is rerun to try filters, and each run notes its device array for a later plot."""

import sys

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

LEAK = "leak" in sys.argv[1:]

SET_UP = """
import numpy as np
from reikna import cluda
from reikna.fft import FFT

thread = cluda.ocl_api().Thread.create()
image = np.random.default_rng(0).random((128, 128)).astype(np.complex64)
fft = FFT(image).compile(thread)
spectrum = thread.to_device(image)
fft(spectrum, spectrum)
radius = np.hypot(*np.meshgrid(*[np.fft.fftfreq(128)] * 2))
attempts = []
"""
DEFINE = """
def blur(width):
    gain = thread.to_device(np.exp(-(radius * width) ** 2).astype(np.complex64))
    blurred = thread.empty_like(spectrum)  # leaks, held by attempts
    fft(blurred, spectrum * gain, inverse=True)
    return blurred
"""
TRY = """
result = blur({width})
attempts.append(({width}, {kept}))
"""

shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
tries = [TRY.format(width=w, kept="result" if LEAK else "result.get()") for w in range(1, 41)]
for cell in [SET_UP, DEFINE, *tries, "print(len(attempts), 'attempts')"]:
    shell.run_cell(cell, store_history=True).raise_error()
