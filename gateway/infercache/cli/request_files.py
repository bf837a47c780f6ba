"""Reads the requests that commands are given: protobuf JSON or, with --model, REST bodies."""

import functools
import re
from dataclasses import dataclass
from typing import Any

import click

from infercache.cli.options import Command, single_option, utf8_text
from infercache.errors import ConfigError
from infercache.files.json_text import parse_json, read_text, shown_name
from infercache.files.request_file import origin_of, parse_request
from infercache.protocol.rest.dialect import Dialect, UntranslatableError
from infercache_protos import inference

_GRPC_FORM = re.compile(r'"(contents|raw_input_contents|rawInputContents)"\s*:')


@dataclass(frozen=True)
class RequestReader:
    """With no `model`, it reads the JSON that grpcurl takes. Raises ConfigError."""

    model: str | None
    version: str

    def read(self, file: str) -> inference.ModelInferRequest:
        return self.parse(shown_name(file), read_text(file))

    def parse(self, name: str, text: str, line: int = 0) -> inference.ModelInferRequest:
        if self.model is None:
            return parse_request(name, text, line)
        from infercache.protocol.rest.infer_request import read_infer  # it loads numpy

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
        raise ConfigError(f"{origin_of(name, line)}: {problem}")


def with_reader(command: Command) -> Command:
    """Adds --model and --model-version, and passes the command one `reader` in their place."""

    @single_option(
        "--model", type=utf8_text, metavar="NAME", help="Read FILE as REST, sent to this model."
    )
    @single_option(
        "--model-version", type=utf8_text, metavar="VERSION", help="The version in that path."
    )
    @functools.wraps(command)
    def run(model: str | None, model_version: str | None, **rest: Any) -> None:
        if model == "" or (model_version and not model):
            raise click.UsageError("give --model the name of the model that FILE is sent to")
        command(reader=RequestReader(model, model_version or ""), **rest)

    return run
