"""Reads the files of requests that commands are given, and tells their forms apart."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, BinaryIO

import click

from infercache.cli.fleet import Fleet
from infercache.cli.options import Command, single_option, utf8_text
from infercache.cli.output import as_lines, say
from infercache.errors import ConfigError
from infercache.files.body_file import as_one_body, bodies_in, is_meant_as_json, json_in
from infercache.files.json_parts import Part
from infercache.files.json_text import (
    decoded,
    parse_json,
    read_all,
    read_bytes,
    read_text,
    shown_name,
)
from infercache.files.openai_batch import is_batch_line, post_in
from infercache.files.request_file import origin_of, request_from
from infercache.files.request_stream import split_records, text_of
from infercache.protocol.kserve.rest.dialect import Dialect, UntranslatableError
from infercache_protos import admin, inference

Found = tuple[int, admin.ClientCall | str]
"""A request's line, with its call or with the reason why it has none."""


class _Form(Enum):
    """How a record that is no route's body is written."""

    GRPCURL = auto()
    REST = auto()
    OPENAI_BATCH = auto()
    PERF_ANALYZER = auto()


@dataclass(frozen=True)
class RequestReader:
    """Reads files of requests into admin calls. Its methods raise ConfigError.

    With `route`, a file holds that route's bodies. Otherwise each record shows its own form, and
    `model` is the model of those that name none. OpenAI's batch lines are read either way.
    """

    fleet: Fleet
    model: str | None
    version: str
    route: str | None = None

    def read(self, file: str) -> admin.ClientCall:
        """Reads a file of one request into a call that has no headers yet."""
        return self._read_one(file)[0]

    def read_for(self, model: str, file: str) -> tuple[admin.ClientCall, bool]:
        """Reads one request to `model`. Returns it, and whether its fields are KServe REST's."""
        return replace(self, model=model)._read_one(file)

    def read_many(self, name: str, stream: BinaryIO, array: str | None = None) -> Iterator[Found]:
        """Yields each request in a file. `array` says what a route's JSON array is, if known."""
        if self.route is not None:
            for line, body in _route_bodies(name, read_all(name, stream), array):
                if body is None:
                    yield line, f"{name}:{line}: is not JSON"
                else:
                    yield line, _or_problem(self._post, name, line, body)
            return
        for record in split_records(name, stream):
            try:
                value = parse_json(name, text_of(name, record), record.line)
                form = self._form_of(name, record, value)
            except ConfigError as error:
                yield record.line, str(error)
                continue
            if form is _Form.PERF_ANALYZER:
                for step in self._steps_in(record):
                    yield step.line, _or_problem(self._step, name, step)
            else:
                yield record.line, _or_problem(self._call, name, record, value, form)

    def _read_one(self, file: str) -> tuple[admin.ClientCall, bool]:
        """Reads a file of one request. Returns it, and whether it was a REST inference."""
        name = shown_name(file)
        if self.route is not None:
            content = read_bytes(file)
            first, *others = (body for _, body in bodies_in(name, content))
            if first and others and is_batch_line(json_in(first)):
                raise _not_one(name, 1 + len(others))
            return self._post(name, 0, as_one_body(name, content)), False
        record = Part(0, read_text(file))
        value = parse_json(name, record.text, 1)
        if (form := self._form_of(name, record, value)) is not _Form.PERF_ANALYZER:
            return self._call(name, record, value, form), form is _Form.REST
        if len(steps := list(self._steps_in(record._replace(line=1)))) != 1:
            raise _not_one(name, len(steps))
        return self._step(name, steps[0]), False

    def _form_of(self, name: str, record: Part, value: object) -> _Form:
        """Tells a record's form by its fields. One that fits none gets the likeliest's errors."""
        fields = value if isinstance(value, dict) else {}
        if is_batch_line(fields):
            return _Form.OPENAI_BATCH
        if isinstance(fields.get("data"), list) and "inputs" not in fields:
            if self.model is None:
                problem = "is perf_analyzer's input data, which needs --model; or give --route"
                raise ConfigError(f"{origin_of(name, record.line)}: {problem}")
            return _Form.PERF_ANALYZER
        inputs = fields["inputs"] if isinstance(fields.get("inputs"), list) else []
        of_inputs = {key for each in inputs if isinstance(each, dict) for key in each}
        named = fields.keys() & {
            "raw_input_contents",
            "rawInputContents",
            "model_name",
            "modelName",
        }
        is_grpcurl = "data" not in of_inputs and (named or "contents" in of_inputs)
        return _Form.GRPCURL if self.model is None or is_grpcurl else _Form.REST

    def _call(self, name: str, record: Part, value: object, form: _Form) -> admin.ClientCall:
        """Makes the call for a record of one request, given its text and its parsed value."""
        origin, model = origin_of(name, record.line), self.model or ""
        if form is _Form.OPENAI_BATCH:
            return admin.ClientCall(post=post_in(origin, record, value, None))
        if form is _Form.REST:
            return admin.ClientCall(request=_translated(origin, record.text, model, self.version))
        return admin.ClientCall(request=request_from(origin, value, model, self.version))

    def _post(self, name: str, line: int, body: bytes) -> admin.ClientCall:
        """Makes the call that posts a body, or the body of a batch's line, to the route."""
        if not is_batch_line(json_in(body)):
            return admin.ClientCall(post=admin.ClientCall.Post(route=self.route, body=body))
        record = Part(line, body.decode())
        value = parse_json(name, record.text, line or 1)
        return admin.ClientCall(post=post_in(origin_of(name, line), record, value, self.route))

    @staticmethod
    def _steps_in(record: Part) -> Iterator[Part]:
        from infercache.cli.perf_analyzer import steps_in  # it loads numpy

        return steps_in(record)

    def _step(self, name: str, step: Part) -> admin.ClientCall:
        """Makes the call for one step of perf_analyzer's input data."""
        from infercache.cli.perf_analyzer import request_of

        value = parse_json(name, step.text, step.line)
        request = request_of(origin_of(name, step.line), value, self._described)
        request.model_name, request.model_version = self.model or "", self.version
        return admin.ClientCall(request=request)

    @functools.cached_property
    def _described(self) -> admin.DescribeModelResponse:
        """The model's tensors, from the first gateway that knows it. Raises ClickException."""
        asked = admin.DescribeModelRequest(model=self.model)
        attempts = self.fleet.call_all("DescribeModel", asked, admin.DescribeModelResponse)
        for attempt in attempts:
            if attempt.reply is not None:
                return attempt.reply
        problems = [f"{each.address}: {each.problem}" for each in attempts]
        raise click.ClickException(as_lines(problems or ["--admin: no address was found"]))


def _or_problem(make: Callable[..., admin.ClientCall], *given: object) -> admin.ClientCall | str:
    """Makes a call, or returns why it cannot be made."""
    try:
        return make(*given)
    except ConfigError as error:
        return str(error)


def _not_one(name: str, count: int) -> ConfigError:
    return ConfigError(f"{name}: holds {count} requests, but only `warm` takes more than one")


def _route_bodies(name: str, content: bytes, array: str | None) -> list[tuple[int, bytes | None]]:
    """Lists the bodies in a route's file, with their lines.

    A file that is one JSON array could be a body, or hold several. Unless `array` settles that,
    objects are taken for bodies, and the reading that was chosen is printed.
    """
    bodies = list(bodies_in(name, content))
    whole = bodies[0][1] if len(bodies) == 1 else None
    if whole is None or array == "body":
        return bodies
    if not isinstance(items := json_in(whole), list):
        if items is None and (array or is_meant_as_json(name, whole)):
            _check_json(name, whole)
        return bodies
    if array is None and not all(isinstance(item, dict) for item in items):
        say(f"{name}: the array is one body; to send each item, add --array bodies", err=True)
        return bodies
    if array is None:
        say(f"{name}: each item is a body; to send the array whole, add --array body", err=True)
    return [(item.line, item.as_body()) for item in Part(1, whole.decode()).items()]


def _check_json(name: str, content: bytes) -> None:
    """Raises ConfigError, which says where the content stops being JSON."""
    try:
        parse_json(name, decoded(name, content))
    except ConfigError as error:
        raise ConfigError(f"{error}; or to send the file as it is, add --array body") from None


def _translated(origin: str, text: str, model: str, version: str) -> inference.ModelInferRequest:
    """Translates the body of a REST inference. Raises ConfigError, which starts with `origin`."""
    from infercache.protocol.kserve.rest.infer_request import read_infer  # it loads numpy

    # The server's kind is not known here, so what Triton refuses is read as others read it.
    problems = []
    for dialect in (Dialect.TRITON, Dialect.OTHER):
        try:
            read = read_infer(text.encode(), None, model, version, dialect)
            return inference.ModelInferRequest.FromString(read.request.message)
        except UntranslatableError as error:
            problems.append(str(error))
    problem = "; or, for a server other than Triton, ".join(dict.fromkeys(problems))
    if '"inputs"' not in text:
        problem += "; for a route's body, give --route in place of --model"
    raise ConfigError(f"{origin}: {problem}")


def with_reader(command: Command) -> Command:
    """Adds the flags that say what FILE is, and passes the command one `reader` in their place.

    It goes below `with_fleet`, as the reader may have to ask a gateway about a model.
    """

    @single_option(
        "--model", type=utf8_text, metavar="NAME", help="The model that FILE is sent to."
    )
    @single_option(
        "--model-version", type=utf8_text, metavar="VERSION", help="That model's version."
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
