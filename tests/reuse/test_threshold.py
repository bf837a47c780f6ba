"""The learner alone, on seeded traffic whose error at each distance is known."""

import random

import pytest

from infercache.config.reuse import Similar
from infercache.reuse.threshold import Threshold

BUDGET = 0.02
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


class Traffic:
    def __init__(self, seed=0, **settings):
        self.chance = random.Random(seed)
        how = Similar(input="x", **{"max_error": BUDGET, **settings})
        self.threshold = Threshold(how, random.Random(seed + 1000))

    def send(self, count, error_at, among=None):
        """Returns the distances served, how many of those were wrong, and the number of audits."""
        served, wrong, audits = [], 0, 0
        for _ in range(count):
            distance = self.chance.choice(among) if among else self.chance.random()
            differs = self.chance.random() < error_at(distance)
            serve, audit = self.threshold.decide(distance, may_audit=True)
            if serve:
                served.append(distance)
                wrong += differs
            else:
                audits += audit
                self.threshold.observe(distance, agreed=not differs, audited=audit)
        return served, wrong, audits


def never(_distance):
    return 0


def rising(distance):
    return 0.3 * distance**3


def test_nothing_is_served_before_there_is_evidence():
    traffic = Traffic()
    assert traffic.threshold.decide(0.0, may_audit=False) == (False, False)
    assert traffic.send(150, never) == ([], 0, 0)
    assert len(traffic.send(2000, never)[0]) > 1000


@pytest.mark.parametrize("error", [2 * BUDGET, 0.3, 1])
def test_a_hopeless_model_serves_nothing(error):
    assert Traffic().send(5000, lambda _: error)[0] == []


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("budget", "share"), [(0.01, 0.4), (0.02, 0.55), (0.05, 0.7)])
def test_the_budget_is_held_and_used(budget, share, seed):
    served, wrong, _ = Traffic(seed, max_error=budget).send(12_000, rising)
    best = (budget / 0.075) ** (1 / 3) * 12_000
    assert wrong <= budget * len(served)
    assert len(served) > share * best


@pytest.mark.parametrize("beyond", [0.3, 1])
def test_a_cliff_that_no_curve_fits_is_found(beyond):
    served, wrong, _ = Traffic().send(12_000, lambda distance: beyond * (distance > 0.3))
    assert wrong <= BUDGET * len(served)
    assert len(served) > 2000


@pytest.mark.parametrize("distance", [0.0, 0.25, 1e18])
def test_one_distance_is_served_steadily(distance):
    traffic = Traffic()
    traffic.send(2000, never, among=[distance])
    served, _, audits = traffic.send(2000, never, among=[distance])
    assert len(served) + audits == 2000
    assert 0 < audits < 500


def test_ties_are_served_together_or_not_at_all():
    traffic = Traffic()
    served, _, _ = traffic.send(6000, lambda distance: 0.1 * (distance > 0.1), among=[0.1, 0.2])
    assert set(served) == {0.1}
    assert len(served) > 1500


def test_a_fixed_distance_serves_at_once_and_never_moves():
    traffic = Traffic(max_error=None, max_distance=0.4)
    assert traffic.threshold.decide(0.4, may_audit=False) == (True, False)
    served, _, audits = traffic.send(4000, lambda _: 1)
    assert 0.39 < max(served) <= traffic.threshold.distance == 0.4
    assert 40 < audits < 130


def test_the_ceiling_caps_what_is_learned():
    traffic = Traffic(max_distance=0.4)
    assert traffic.send(150, never)[0] == []
    assert 0.39 < max(traffic.send(4000, never)[0]) <= 0.4


def test_agreement_beyond_the_ceiling_does_not_excuse_errors_within_it():
    traffic = Traffic(max_distance=0.05)
    assert traffic.send(8000, lambda distance: 0.1 * (distance < 0.05))[0] == []


def test_a_call_that_cannot_go_upstream_is_never_audited():
    traffic = Traffic()
    traffic.send(2000, never)
    assert {traffic.threshold.decide(0.1, may_audit=False) for _ in range(200)} == {(True, False)}


@pytest.mark.parametrize("seed", range(3))
def test_drift_tightens_it_though_the_records_are_full_of_the_past(seed):
    def drifted(distance):
        return 0.4 * (distance > 0.2)

    traffic = Traffic(seed)
    traffic.send(18_000, never)
    assert traffic.threshold.distance > 0.95
    traffic.send(1500, drifted)
    assert traffic.threshold.distance < 0.25
    served, wrong, _ = traffic.send(6000, drifted)
    assert wrong <= BUDGET * len(served)
    assert len(served) > 500
