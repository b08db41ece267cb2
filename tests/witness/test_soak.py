"""A short run of the soak, and proof that it can fail."""

from benchmarks import soak


def arguments(device):
    return ["--device", device.name, "--backend", device.backend, "--scale", "0.001"]


def test_the_loops_stay_flat(device, capsys):
    assert soak.main(arguments(device)) == 0
    assert capsys.readouterr().out.count("| yes |") == len(soak.LOOPS)


def test_a_loop_that_keeps_its_buffers_fails(device, monkeypatch):
    kept = []

    def leaky(s, bump, x, rounds):
        kept.append(s.upload(soak.DATA))
        soak.launch_only(s, bump, x, rounds)

    monkeypatch.setattr(soak, "LOOPS", {"leaky": (leaky, 1)})
    assert soak.main(arguments(device)) == 1
