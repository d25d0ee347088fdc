"""The checker finds each fault that it is there to find."""

import pytest

from tests.cluster.history import History, Page, faults_in

ENDED = [("created", "running"), ("running", "completed")]


def sound():
    history = History(
        pages=[Page("ses_1", 0, 2, 0, (1, 2)), Page("ses_1", 1, 3, 0, (2, 3))],
        starts=[("key", "job_1"), ("key", "job_1")],
        submissions=["key"],
        transitions={"job_1": list(ENDED)},
    )
    history.statuses["job_1"] += ["running", "running", "completed"]
    return history


def test_a_sound_history_has_no_faults():
    assert faults_in(sound()) == []


@pytest.mark.parametrize(
    ("plant", "fault"),
    [
        (lambda it: it.pages.append(Page("ses_1", 3, 5, 0, (4, 6))), "lost"),
        (lambda it: it.pages.append(Page("ses_1", 3, 5, 1, (5,))), "lost"),
        (lambda it: it.pages.append(Page("ses_1", 3, 5, 0, (4,))), "lost"),
        (lambda it: it.pages.append(Page("ses_1", 3, 5, 0, (3, 4))), "doubled"),
        (lambda it: it.submissions.append("key"), "submitted twice"),
        (lambda it: it.starts.append(("key", "job_2")), "started twice"),
        (lambda it: it.transitions["job_1"].append(("completed", "running")), "forbidden"),
        (lambda it: it.transitions["job_1"].append(("running", "failed")), "forbidden"),
        (lambda it: it.statuses["job_1"].append("running"), "forbidden"),
        (lambda it: it.statuses["job_1"].append("cancelled"), "forbidden"),
    ],
)
def test_a_planted_fault_is_found(plant, fault):
    history = sound()
    plant(history)
    assert {each.partition(":")[0] for each in faults_in(history)} == {fault}
