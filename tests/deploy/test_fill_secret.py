"""The init container fills what is missing, and never replaces a value that a pod may hold."""

from urllib.error import HTTPError

import pytest

from deploy.fill_secret import fill


class Secret:
    """As the API server keeps one. `rival` is written between the first read and its patch."""

    def __init__(self, data=None, rival=None):
        self.data, self.rival, self.version = data or {}, rival, 1

    def __call__(self, method, body):
        if method == "GET":
            data = {"data": dict(self.data)} if self.data else {}
            return {"metadata": {"resourceVersion": self.version}, **data}
        if self.rival:
            self.data, self.rival, self.version = self.rival, None, self.version + 1
        if body["metadata"].get("resourceVersion", self.version) != self.version:
            raise HTTPError("", 409, "Conflict", None, None)
        self.data |= body["stringData"]
        return {}


def test_each_missing_key_gets_a_value_of_its_own():
    secret = Secret({"given": "mine"})
    assert fill(secret, ["given", "a", "b"]) == ["a", "b"]
    assert secret.data["given"] == "mine"
    assert len(secret.data["a"]) == 64 and secret.data["a"] != secret.data["b"]


def test_a_pod_that_loses_the_race_keeps_the_winners_value():
    secret = Secret(rival={"token": "first"})
    assert fill(secret, ["token"]) == []
    assert secret.data == {"token": "first"}


def test_a_refusal_is_not_retried():
    def read_only(method, body):
        if method == "PATCH":
            raise HTTPError("", 403, "Forbidden", None, None)
        return Secret()(method, body)

    with pytest.raises(HTTPError, match="Forbidden"):
        fill(read_only, ["token"])
