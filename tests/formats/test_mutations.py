"""The short form of tests/mutations.py."""

from mutations import KINDS, trials


def test_a_damaged_file_is_optimized_or_refused_in_one_line():
    outcomes = list(trials(range(8 * len(KINDS))))
    assert [outcome for outcome in outcomes if outcome[2] == "failed"] == []
    assert {kind for _, kind, status, _ in outcomes if status == "refused"} == set(KINDS)
    assert sum(status == "accepted" for _, _, status, _ in outcomes) > len(KINDS)
