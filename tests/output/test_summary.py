from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from crank.bounds import FIXED
from crank.output.summary import Samples, Summary


def fields_of(*batches):
    summary = Summary()
    for batch in batches:
        summary.add(batch)
    return summary.to_json()["fields"]


def test_numbers_and_numeric_strings_have_statistics_and_the_rest_top_values():
    fields = fields_of(
        [{"a": {"price": "1.5"}, "zip": "007", "ok": True}, {"a": {"price": 10**30}, "ok": 1}],
        [{"a": {"price": "2"}, "zip": None, "tags": ["x", "x"]}, "plain"],
    )
    assert fields["a.price"] == {"count": 3, "min": 1.5, "max": 10**30, "mean": 1e30 / 3, "last": 2}
    assert fields["zip"]["top"] == [{"value": "007", "count": 1}, {"value": None, "count": 1}]
    assert (fields["ok"]["top"], fields["ok"]["max"]) == ([{"value": True, "count": 1}], 1)
    assert fields["tags"] == {"count": 2, "top": [{"value": "x", "count": 2}]}
    assert fields["@"]["top"] == [{"value": "plain", "count": 1}]


@given(
    st.lists(st.sampled_from(["7", "-2.5", "1e3", "9" * 30, "07", "1,2", "7\n8", "", "y" * 101]))
)
def test_a_column_of_strings_is_summarised_as_if_it_were_mixed(strings):
    assert fields_of(strings, [None]) == fields_of([*strings, None])


def test_long_values_are_shortened_and_long_numbers_are_not():
    assert fields_of(["y" * 101, "y" * 102])["@"] == {
        "count": 2,
        "top": [{"value": "y" * 100 + "…", "count": 2}],
        "approximate": True,
    }
    assert "approximate" not in fields_of(["0." + "5" * 200, "short"])["@"]


def test_objects_with_as_many_keys_need_not_have_the_same_ones():
    assert fields_of([{"a": 1}, {"b": 2}]).keys() == {"a", "b"}


def test_a_mean_too_large_for_a_float_is_null():
    assert fields_of([10**400, 1.0])["@"]["mean"] is None


def test_counts_say_when_they_become_approximate_and_keep_the_heavy_value():
    assert "approximate" not in fields_of([f"v{n}" for n in range(FIXED.summary_values)])["@"]
    field = fields_of(*([f"v{n}", "common"] for n in range(5000)))["@"]
    assert (field["approximate"], field["top"][0]) == (True, {"value": "common", "count": 5000})


def test_the_number_of_fields_is_capped_and_says_so():
    summary = Summary()
    summary.add([{f"k{n}": n} for n in range(FIXED.summary_fields + 1)])
    facts = summary.to_json()
    assert (len(facts["fields"]), facts["fields_truncated"]) == (FIXED.summary_fields, True)


@given(st.lists(st.integers(0, 300), max_size=20), st.integers(0, 8))
def test_samples_are_spread_from_the_first_item_to_the_last(sizes, wanted):
    samples, total = Samples(wanted), 0
    for size in sizes:
        samples.add(list(range(total, total + size)))
        total += size
    chosen = samples.chosen()
    assert chosen == sorted(set(chosen))
    assert len(chosen) == min(wanted, total)
    if len(chosen) > 1:
        assert (chosen[0], chosen[-1]) == (0, total - 1)
        assert max(b - a for a, b in pairwise(chosen)) <= 2 * total / (len(chosen) - 1)


def test_a_known_field_is_counted_wherever_it_stands_in_a_very_wide_item():
    summary = Summary()
    summary.add([{"in": {"price": 1}}, {"in": {f"k{n}": n for n in range(20_000)} | {"price": 3}}])
    facts = summary.to_json()
    assert (facts["fields"]["in.price"]["mean"], facts["fields_truncated"]) == (2, True)
