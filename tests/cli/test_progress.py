"""What a terminal shows while `crank call` follows a job."""

import pytest

from crank.cli.following import progress_text


@pytest.mark.parametrize(
    ("progress", "shown"),
    [
        ("25%", "━━━━━─────────────── 25%"),
        ({"progress": 3, "total": 4}, "━━━━━━━━━━━━━━━───── 75%"),
        (5, "… 5"),
        (0.5, "… 0.5"),
        ({"progress": 5, "total": 0}, "…"),
        ("\x1b[2J", "…"),
        (None, "…"),
    ],
)
def test_there_is_a_bar_only_where_the_total_is_known(progress, shown):
    assert progress_text(progress) == shown
