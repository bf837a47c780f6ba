"""Serves the built-in payloads' models on real Triton, for trying the load tests."""

import signal
from dataclasses import replace

import click

from loadtest.payloads import PAYLOADS
from loadtest.testbed.triton import Triton

_SLOWED = """

import time


class TritonPythonModel(TritonPythonModel):
    def answer(self, request):
        time.sleep({seconds})
        return super().answer(request)
"""


def triton_for(names, model_ms=0.0):
    """Each model answers one call at a time, and sleeps that long in place of computing."""
    models = [PAYLOADS[name].triton_model() for name in names]
    slowed = _SLOWED.format(seconds=model_ms / 1000)
    return Triton([replace(model, source=model.source + slowed) for model in models])


@click.command(help=__doc__)
@click.option("--model-ms", type=click.FloatRange(0, 10_000), default=5.0, show_default=True)
def main(model_ms):
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with triton_for(PAYLOADS, model_ms) as triton:
        print(f"Triton serves {', '.join(PAYLOADS)} until Ctrl-C. Put a gateway before it:")
        print(f"  .venv/bin/infercache serve --upstream {triton.address} --model '*'", flush=True)
        triton.process.wait()
        raise click.ClickException(f"Triton exited:\n{triton.log}")


if __name__ == "__main__":
    main()
