"""A spectrum service forgets the jobs that are fetched, but not those that are cancelled."""

import sys

import numpy as np
from reikna import cluda
from reikna.fft import FFT

LEAK = "leak" in sys.argv[1:]
SAMPLES = 4096


class Service:
    def __init__(self):
        self.thread = cluda.ocl_api().Thread.create()
        self.fft = FFT(np.empty(SAMPLES, np.complex64)).compile(self.thread)
        self.spectra = {}
        self.waiting = set()

    def upload(self, samples):
        return self.thread.to_device(samples.astype(np.complex64))

    def on_submit(self, job, samples):
        spectrum = self.thread.array(SAMPLES, np.complex64)  # leaks, held by spectra
        self.fft(spectrum, self.upload(samples))
        self.spectra[job] = spectrum
        self.waiting.add(job)

    def on_fetch(self, job):
        self.waiting.remove(job)
        return self.spectra.pop(job).get()

    def on_cancel(self, job):
        self.waiting.remove(job)
        if not LEAK:
            del self.spectra[job]

    def handle(self, verb, *arguments):
        return getattr(self, f"on_{verb}")(*arguments)


service = Service()
rng = np.random.default_rng(0)
for job in range(400):
    service.handle("submit", job, rng.normal(size=SAMPLES))
    if job >= 6:  # Six jobs are always under way.
        service.handle("cancel" if rng.random() < 0.25 else "fetch", job - 6)
print(len(service.waiting), "jobs are waiting")
