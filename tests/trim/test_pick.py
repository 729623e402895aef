from ctxcli.engine.pick import MUST_STAY, Candidate, pick


def test_the_densest_that_fit_are_taken():
    candidates = [Candidate("large", 8, 16), Candidate("dense", 4, 12), Candidate("poor", 5, 1), Candidate("tie", 5, 1)]
    assert pick(candidates, 10) == ["dense", "poor"]
    assert pick(candidates, 3) == []


def test_what_must_stay_goes_first():
    assert pick([Candidate("dense", 1, 99), Candidate("anchor", 10, MUST_STAY)], 10) == ["anchor"]


def test_a_candidate_comes_with_all_that_it_requires_or_not_at_all():
    last = Candidate("last", 3, 0)
    second = Candidate("second", 3, 0, lambda: [last])
    first = Candidate("first", 3, 90, lambda: [second])
    assert pick([first], 9) == ["first", "second", "last"]
    assert pick([first, Candidate("other", 3, 1)], 8) == ["other"]


def test_requirements_count_against_a_candidates_rank():
    costly = Candidate("costly", 1, 5, lambda: [Candidate("baggage", 9, 0)])
    assert pick([costly, Candidate("plain", 10, 10)], 10) == ["plain"]


def test_a_repetition_gives_way_to_something_new():
    candidates = [Candidate(n, 5, 10 - n, terms={word: 1.0}) for n, word in enumerate(["oslo", "oslo", "rome", "bern"])]
    assert pick(candidates, 10, covered={"rome"}) == [0, 3]
