"""What a gateway stored for a route must still be found and read. See `test_formats.py`."""

import json
from pathlib import Path

import pytest

from infercache.config.routes import Route
from infercache.protocol.posts.embeddings_reply import response_from
from infercache.protocol.posts.reading import post_on_behalf
from infercache.protocol.posts.stored import head_and_body

SAMPLES = json.loads((Path(__file__).with_name("golden") / "posts-1.json").read_text())


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample["api"])
def test_a_post_is_the_same_request_and_its_reply_the_same_response(sample):
    route = Route(path="/a", name="m", api=sample["api"])
    _, request = post_on_behalf([route], "/a?b", (), sample["body"].encode())
    assert request.message.hex() == sample["request"]
    read = head_and_body if route.api == "opaque" else response_from
    head, body = read(bytes.fromhex(sample["reply"]))
    assert (head, json.loads(body)) == (b"content-type: application/json\r\n", sample["response"])
