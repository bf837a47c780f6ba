"""How a scenario's one tensor is written for each API over HTTP, by its client and its server."""

import json

from aiohttp import web

from infercache_protos import inference
from tests.support.rest_client import json_of_reply, request_in


class Opaque:
    """The tensor is the body."""

    api = "opaque"

    def body_of(self, data):
        return data

    def data_in(self, body):
        return body

    def output_in(self, body):
        return body

    def read(self, path, _headers, body):
        data = self.data_in(body)
        return inference.ModelInferRequest(model_name=path[1:], raw_input_contents=[data])

    def respond(self, reply, headers):
        return web.Response(body=reply.raw_output_contents[0], headers=headers)


class Embeddings(Opaque):
    """The tensor is one text, and the answer is a field of its item."""

    api = "openai-embeddings"

    def body_of(self, data):
        return json.dumps({"input": [data.decode("latin-1")]}).encode()

    def data_in(self, body):
        return json.loads(body)["input"][0].encode("latin-1")

    def output_in(self, body):
        return json.loads(body)["data"][0]["text"].encode("latin-1")

    def respond(self, reply, headers):
        output = reply.raw_output_contents[0]
        item = {"index": 0, "embedding": [1.0], "text": output.decode("latin-1")}
        return web.json_response({"data": [item]}, headers=headers)


class Chat(Opaque):
    """The tensor is the one message of a greedy chat, and the answer is the one choice's."""

    api = "openai-chat"

    def body_of(self, data):
        messages = [{"role": "user", "content": data.decode("latin-1")}]
        return json.dumps({"temperature": 0, "messages": messages}).encode()

    def data_in(self, body):
        return json.loads(body)["messages"][0]["content"].encode("latin-1")

    def output_in(self, body):
        return json.loads(body)["choices"][0]["message"]["content"][1:-1].encode("latin-1")

    def respond(self, reply, headers):
        # In brackets, so that no answer is empty.
        message = {"content": f"[{reply.raw_output_contents[0].decode('latin-1')}]"}
        choice = {"message": message, "finish_reason": "stop"}
        return web.json_response({"choices": [choice]}, headers=headers)


class KServeRest:
    """The server's side of `RestCalls`."""

    def read(self, path, headers, body):
        return request_in(path, headers, body)

    def respond(self, reply, headers):
        text, own = json_of_reply(reply)
        return web.Response(
            body=b"".join([text, *reply.raw_output_contents]), headers=[*headers, own]
        )
