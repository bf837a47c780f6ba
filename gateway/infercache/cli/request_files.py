"""Reads the requests that commands are given: protobuf JSON, REST bodies, or a route's bodies."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import click

from infercache.cli.fleet import Fleet
from infercache.cli.options import Command, single_option, utf8_text
from infercache.errors import ConfigError
from infercache.files.body_file import bodies_in, read_body
from infercache.files.json_text import parse_json, read_all, read_text, shown_name
from infercache.files.request_file import origin_of, parse_request, request_from
from infercache.files.request_stream import read_requests
from infercache.protocol.kserve.rest.dialect import Dialect, UntranslatableError
from infercache_protos import admin, inference

_GRPC_FORM = re.compile(r'"(contents|raw_input_contents|rawInputContents)"\s*:')
_REST_FORM = re.compile(r'"data"\s*:')


@dataclass(frozen=True)
class RequestReader:
    """Reads files of requests into admin calls. Its methods raise ConfigError.

    A file holds REST bodies for `model`, bodies for `route`, or with neither the JSON that grpcurl
    takes.
    """

    fleet: Fleet
    model: str | None
    version: str
    route: str | None = None

    def read(self, file: str) -> admin.ClientCall:
        """Reads a file of one request into a call that has no headers yet."""
        if self.route is None:
            return admin.ClientCall(request=self.parse(shown_name(file), read_text(file)))
        return self._post(read_body(file))

    def read_for(self, model: str, file: str) -> tuple[admin.ClientCall, bool]:
        """Reads one request to `model`. Returns it, and whether its fields are KServe REST's."""
        if self.route is not None:
            return self.read(file), False
        name, text = shown_name(file), read_text(file)
        if _REST_FORM.search(text) and not _GRPC_FORM.search(text):
            return admin.ClientCall(request=replace(self, model=model).parse(name, text)), True
        if self.version:
            raise ConfigError(f'{name}: is in grpcurl\'s form, so give "model_version" in it')
        return admin.ClientCall(request=request_from(name, parse_json(name, text, 1), model)), False

    def read_many(
        self, name: str, stream: BinaryIO
    ) -> Iterator[tuple[int, admin.ClientCall | str]]:
        """Yields each record's line, with its call or with the reason why it has none."""
        if self.route is not None:
            for line, body in bodies_in(read_all(name, stream)):
                yield line, f"{name}:{line}: is not JSON" if body is None else self._post(body)
            return
        for line, request, problem in read_requests(name, stream, self.parse):
            yield line, problem if request is None else admin.ClientCall(request=request)

    def _post(self, body: bytes) -> admin.ClientCall:
        return admin.ClientCall(post=admin.ClientCall.Post(route=self.route, body=body))

    def parse(self, name: str, text: str, line: int = 0) -> inference.ModelInferRequest:
        """Parses one request: a REST body if `model` is set, and otherwise grpcurl's JSON."""
        if self.model is None:
            return parse_request(name, text, line)
        from infercache.protocol.kserve.rest.infer_request import read_infer  # it loads numpy

        parse_json(name, text, line or 1)  # its errors give the line
        # The server's kind is not known here, so what Triton refuses is read as others read it.
        problems = []
        for dialect in (Dialect.TRITON, Dialect.OTHER):
            try:
                read = read_infer(text.encode(), None, self.model, self.version, dialect)
                return inference.ModelInferRequest.FromString(read.request.message)
            except UntranslatableError as error:
                problems.append(str(error))
        problem = "; or, for a server other than Triton, ".join(dict.fromkeys(problems))
        if _GRPC_FORM.search(text):
            problem += "; leave out --model for a request in grpcurl's form"
        elif '"inputs"' not in text:
            problem += "; for a route's body, give --route in place of --model"
        raise ConfigError(f"{origin_of(name, line)}: {problem}")


def with_reader(command: Command) -> Command:
    """Adds the flags that say what FILE is, and passes the command one `reader` in their place.

    It goes below `with_fleet`, as the reader may have to ask a gateway about a model.
    """

    @single_option(
        "--model", type=utf8_text, metavar="NAME", help="Read FILE as REST, sent to this model."
    )
    @single_option(
        "--model-version", type=utf8_text, metavar="VERSION", help="The version in that path."
    )
    @single_option(
        "--route",
        type=utf8_text,
        metavar="PATH|NAME",
        help="Read FILE as a body that is posted to this route.",
    )
    @functools.wraps(command)
    def run(model: str | None, model_version: str | None, route: str | None, **rest: Any) -> None:
        if model and route:
            raise click.UsageError("give either --model or --route")
        if model and model.startswith("/"):  # a route's name, as it is unless one is given
            model, route = None, model
        if model == "" or (model_version and not model):
            raise click.UsageError("give --model the name of the model that FILE is sent to")
        command(reader=RequestReader(rest["fleet"], model, model_version or "", route), **rest)

    return run
