"""One process's part of a long campaign."""

import traceback
import warnings

from saferes import gpu
from tests.model import machine
from tests.support import devices

# The share of the steps for each (debug, limited). Debugging waits several times for each launch.
_MODES = {(False, False): 0.7, (False, True): 0.16, (True, False): 0.07, (True, True): 0.07}


def run_job(name, backend, steps, seed, shrink):
    warnings.simplefilter("error")
    with gpu.session(name, backend=backend) as session:
        device = session.device
        if device.backend == "cuda":
            devices.hold_primary_contexts()
    tally = machine.Tally()
    for (debug, limited), share in _MODES.items():
        options = {"debug": debug, "limited": limited, "shrink": shrink}
        try:
            tally.add(machine.run(device, steps * share, f"{seed} {debug} {limited}", **options))
        except Exception:
            return device, tally, traceback.format_exc()
    return device, tally, None
