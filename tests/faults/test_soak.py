"""A short soak, and proof that its checks can fail."""

import pytest

from tests.faults.soak.checks import SessionHistory, Violation, check_run, still_growing
from tests.faults.soak.gateway import Sample
from tests.faults.soak.running import Plan, Soak


@pytest.mark.timeout(400)
async def test_a_short_soak_breaks_no_promise(tmp_path):
    plan = Plan(
        seed=1,
        kills=2,
        life_seconds=2.0,
        calm_seconds=1.0,
        session_seconds=10.0,
        retention=600.0,
        pause=1.5,
    )
    soak = Soak(plan, tmp_path)
    await soak.run()
    assert soak.violations == [], soak.report()
    assert (soak.counts["kills"], soak.counts["reloads seen"]) == (2, 1)


def entry(n, link=1, bad=0):
    return {"key": "a", "link": link, "n": n, "bad": bad}


def page(start, items, dropped=0, interruptions=0):
    return start, {
        "status": "running",
        "items": items,
        "item_count": len(items),
        "cursor": start + dropped + len(items),
        "dropped": dropped,
        "interruptions": interruptions,
        "has_more": False,
    }


@pytest.mark.parametrize(
    ("second", "promise"),
    [
        (page(2, [entry(4)]), "lost or doubled"),
        (page(2, [entry(2)]), "lost or doubled"),
        (page(2, [entry(1, link=2)]), "reconnect is reported"),
        (page(2, [entry(2, link=2)], interruptions=1), "from its start"),
        (page(2, [entry(3, bad=1)]), "malformed"),
        (page(1, [entry(3)]), "reads the same"),
        (page(0, [entry(1)]), "taken back"),
    ],
)
def test_a_false_history_is_caught(second, promise):
    history = SessionHistory("a", resumes=False, may_drop=True)
    history.add(*page(0, [entry(1), entry(2)]))
    with pytest.raises(Violation, match=promise):
        history.add(*second)


def test_a_gap_in_a_window_is_caught():
    with pytest.raises(Violation):
        check_run("a", [entry(1), entry(3)])


def test_a_leak_is_caught():
    samples = [Sample(100 + n, 50, 8, 90 + n % 7, 4, n) for n in range(90)]
    assert still_growing(samples) == ["memory_mib"]
