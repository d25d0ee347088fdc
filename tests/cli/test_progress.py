"""What a terminal shows while `crank call` follows a job."""

import pytest

from crank import JobConfig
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


@pytest.mark.parametrize(("field", "end"), [("job.percentComplete", " 40%"), ("rows", "… 40")])
def test_a_bare_number_is_a_percentage_only_by_its_fields_name(field, end):
    assert progress_text(40, JobConfig(progress=field).progress_total).endswith(end)
