"""What holds for every row of the manual's table of recipes."""

import pytest

from loadtest.testbed.process import wait_until
from tests.docs.manual import ROOT, prose
from tests.services.recipes import CASES, RECIPES, TRITON, unseen

LISTS = {name: case for name, case in CASES.items() if "batch" in case.route}


def each_of(cases):
    return pytest.mark.parametrize("case", cases.values(), ids=cases)


def test_every_row_is_tried():
    rows = [line for line in prose(ROOT / "docs/recipes.md").splitlines() if line.startswith("| ")]
    assert len(RECIPES) == len(rows[1:])
    assert set(RECIPES) == {TRITON, *(case.recipe for case in CASES.values())}


@each_of(CASES)
def test_a_repeat_hits_and_is_the_servers_own_answer(case, server, gateway):
    for number in (unseen(), unseen()):
        expected = case.answer_in(case.send(server, number))
        for status in ("miss", "hit"):
            response = case.send(gateway, number)
            assert response.headers["infercache-status"] == status
            assert case.answer_in(response) == expected


@each_of(CASES)
@pytest.mark.parametrize("verify_every", ["100ms"])
def test_hits_survive_verification(case, gateway):
    numbers = [unseen(), unseen()] if case in LISTS.values() else [unseen()]

    def verifications(**labels):
        metric = "infercache_verifications_total"
        return gateway.metrics().total(metric, model=case.route["path"], **labels)

    def hits_until_verified_thrice():
        assert case.send(gateway, *numbers).headers["infercache-status"] == "hit", gateway.log
        return verifications() >= before + 3

    case.send(gateway, *numbers)
    before = verifications()
    wait_until(hits_until_verified_thrice, "three verifications")
    assert verifications() <= verifications(verdict="same")


@each_of(LISTS)
def test_only_the_missing_elements_of_a_list_reach_the_model(case, server, gateway):
    a, b, c, d = (unseen() for _ in range(4))
    for numbers, status, missing in [
        ([a, b], "miss", [a, b]),
        ([c, b, d, c], "partial", [c, d]),
        ([d, a, c], "hit", []),
    ]:
        before = len(server.inputs())
        response = case.send(gateway, *numbers)
        assert response.headers["infercache-status"] == status
        assert sorted(map(int, server.inputs()[before:])) == missing
        assert case.answer_in(response) == case.answer_in(case.send(server, *numbers))
