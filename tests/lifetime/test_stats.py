import inspect
import json
import pickle

from saferes.lifetime.ledger import stats
from saferes.lifetime.owner import owner


def test_counts_include_inner_scopes_and_outlast_them(root, adopt):
    adopt(root, 1, nbytes=10)
    with root.scope() as inner:
        adopt(inner, 2, nbytes=200)
        assert (root.stats().live, root.stats().bytes) == ({"thing": 2, "scope": 1}, 210)
        assert inner.stats().live == {"thing": 1}
    after = root.stats()
    assert (after.live, after.created) == ({"thing": 1}, {"thing": 2, "scope": 1})
    assert (after.bytes, after.peak_bytes) == (10, 210)
    assert (inner.stats().created, inner.stats().peak_bytes) == ({"thing": 1}, 200)


def test_the_process_counts_every_owner():
    before = stats().created["gadget"]
    with owner() as first, owner() as second:
        for scope in (first, second):
            scope.adopt(0, id, kind="gadget")
        assert stats().live["gadget"] == 2
    assert (stats().live["gadget"], stats().created["gadget"]) == (0, before + 2)


def test_sites_group_by_line_with_the_largest_first(root):
    line = inspect.currentframe().f_lineno
    for _ in range(3):
        root.adopt(0, id, kind="small", nbytes=1)
    root.adopt(0, id, kind="large", nbytes=4096)
    assert [(s.file, s.line - line, s.kind, s.count, s.bytes) for s in root.stats().sites] == [
        (__file__, 3, "large", 1, 4096),
        (__file__, 2, "small", 3, 3),
    ]


def test_a_snapshot_pickles_adds_and_exports(root, adopt):
    adopt(root, 0, nbytes=2048)
    one = root.stats()
    two = sum([one, pickle.loads(pickle.dumps(one))])
    assert (two.live, two.bytes, two.peak_bytes) == ({"thing": 2}, 4096, 4096)
    assert [(site.count, site.bytes) for site in two.sites] == [(2, 4096)]
    assert one == root.stats()
    data = json.loads(two.to_json())
    assert (data["live"], data["sites"][0]["bytes"]) == ({"thing": 2}, 4096)


def test_tables_show_kinds_as_text(root):
    root.adopt(0, id, kind="<b>", nbytes=1536)
    rows = [line.split() for line in str(root.stats()).splitlines()]
    assert ["<b>", "1", "1"] in rows
    assert rows[-1][:4] == ["1.5", "KiB", "in", "use,"]
    page = root.stats()._repr_html_()
    assert "&lt;b&gt;" in page and "<b>" not in page
