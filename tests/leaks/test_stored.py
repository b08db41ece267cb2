"""What the first release wrote still opens whole, and today's files have all of its fields."""

import json
import pickle
from pathlib import Path

from saferes.leaks.reports import page, text
from saferes.leaks.reports.report import Report
from tests.leaks.reports import opencl

STORED = Path(__file__).with_name("stored")


def is_within(old, new):
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


def test_a_run_report():
    stored = (STORED / "run-v1.json").read_text()
    report = Report.from_json(stored)
    assert is_within(json.loads(stored), json.loads(report.to_json()))
    assert "Never released: 1 decoder, 5 B, named 'cam'" in text.render(report)
    assert "main.py:4" in page.render(report)


def test_a_new_run_report_has_every_old_field(folder):
    old = json.loads((STORED / "run-v1.json").read_text())
    new = folder.report(opencl("kept = [make() for _ in range(99)]"))
    assert (new["format"], new["version"]) == (old["format"], old["version"])
    for part in (lambda r: r, lambda r: r["lines"][0], lambda r: r["timeline"][0]):
        assert part(old).keys() <= part(new).keys()
    assert old["lines"][0]["growth"].keys() == new["lines"][0]["growth"].keys()


def test_pickled_stats_and_their_json():
    stats = pickle.loads((STORED / "stats.pickle").read_bytes())
    assert json.loads(stats.to_json()) == json.loads((STORED / "stats-v1.json").read_text())
    assert (stats + stats).bytes == 2 * 2005
