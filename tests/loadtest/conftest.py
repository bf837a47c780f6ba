"""One real Triton with the load tests' models."""

import pytest

from loadtest.ghz.generate import TOTALS
from loadtest.serve import triton_for


@pytest.fixture(scope="package")
def payload_triton():
    with triton_for(TOTALS) as server:
        yield server
