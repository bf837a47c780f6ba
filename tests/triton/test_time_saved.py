"""Time saved is the model's own time, whatever cold starts and queues added to the misses."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from loadtest.testbed.calls import Client, infer_request, unseen
from loadtest.testbed.process import GatewayProcess, run_infercache
from tests.triton.models import X_TO_Y, python_model

# Its answer is the microseconds that it took, which owes nothing to Triton's statistics.
TIMED = """
if not hasattr(self, "is_warm"):
    self.is_warm = time.sleep(2.0)
began = time.perf_counter()
time.sleep(0.03)
return reply(y=np.array([1e6 * (time.perf_counter() - began)], dtype=np.int32))
"""


@pytest.mark.parametrize(("keys", "concurrency"), [(4, 1), (64, 32)])
def test_after_a_cold_start(triton, keys, concurrency):
    name = f"timed_{concurrency}"
    triton.load(python_model(name, X_TO_Y, TIMED))
    requests = [infer_request(name, {"x": unseen()}) for _ in range(keys)]
    with (
        GatewayProcess("--upstream", triton.address, "--model", name) as gateway,
        Client(gateway.address) as client,
        ThreadPoolExecutor(concurrency) as pool,
    ):
        assert {each.status for each in pool.map(client.infer, requests)} == {"miss"}
        hits = [client.infer(request) for request in requests * (128 // keys)]
        assert {each.status for each in hits} == {"hit"}
        avoided = pytest.approx(sum(each.output("y")[0] for each in hits) / 1e6, rel=0.25)

        printed = run_infercache("stats", "--json", "--admin", gateway.admin_address).stdout
        figures = json.JSONDecoder().raw_decode(printed[printed.index("{") :])[0]
        (model,) = (m for m in figures[gateway.admin_address]["models"] if m["name"] == name)
        print(f"time saved: {model['seconds_saved']:.2f} s; avoided: {avoided}")
        assert model["seconds_saved"] == avoided
        assert gateway.metrics().total("infercache_saved_seconds_total", model=name) == avoided
    triton.unload(name)
