"""TLS and credentials towards real Triton, and what the log shows of them."""

import asyncio
import shutil

import grpc
import numpy as np
import pytest
from structlog.testing import capture_logs
from tritonclient.grpc import service_pb2_grpc

from infercache.errors import ConfigError
from infercache.services.admin_calls import ADMIN_SERVICE
from infercache.transport.methods import inference_method
from infercache_protos import inference
from loadtest.testbed.calls import infer_request, unseen
from loadtest.testbed.process import GatewayProcess
from loadtest.testbed.triton import Triton
from tests.security.certificates import CHANNEL_OPTIONS, TlsClient
from tests.support.harness import Harness
from tests.triton.models import X_TO_Y, python_model

HEADER, SECRET = "triton-grpc-protocol-key", "s3cret-for-triton"


class GuardedTriton(Triton):
    """Wants a client certificate, and a header for configs and statistics."""

    def __init__(self, authority):
        self._credentials = authority.credentials(authority)
        flags = [
            "--grpc-use-ssl=true",
            "--grpc-use-ssl-mutual=true",
            f"--grpc-server-cert={authority.cert_file}",
            f"--grpc-server-key={authority.key_file}",
            f"--grpc-root-cert={authority.ca_file}",
            f"--grpc-restricted-protocol=model-config,statistics:key={SECRET}",
        ]
        super().__init__([python_model("m", X_TO_Y, 'return reply(y=inputs["x"])')], flags=flags)

    def _call(self, method, request):
        with grpc.secure_channel(self.address, self._credentials, CHANNEL_OPTIONS) as channel:
            stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
            return getattr(stub, method)(request, timeout=60)


@pytest.fixture(scope="module")
def triton(ours):
    with GuardedTriton(ours) as server:
        yield server


def harness_for(server, **upstream):
    return Harness(upstreams={"default": {"addresses": [server.address], **upstream}})


async def problem_with(server, tls):
    with pytest.raises(ConfigError) as caught:
        await harness_for(server, tls=tls).gateway.check()
    return str(caught.value)


async def test_twelve_megabytes_over_mutual_tls(triton, ours):
    data = np.arange(3 << 20, dtype=np.int32)
    tls = {**ours.upstream_tls, "server_name": "models.test"}
    async with harness_for(triton, tls=tls, metadata={HEADER: SECRET}) as harness:
        for status in ("miss", "hit"):
            result = await harness.infer(infer_request("m", {"x": data}))
            assert (result.status, result.output == data.tobytes()) == (status, True)


async def test_each_mismatch_names_its_mend(triton, ours, theirs):
    trusting = {"ca_file": str(ours.ca_file)}
    for tls, words in [
        (None, "if it uses TLS, set upstreams.default.tls"),
        (theirs.upstream_tls, "upstreams.default.tls.ca_file"),
        ({**ours.upstream_tls, "server_name": "other.test"}, "not valid for 'other.test'"),
        (trusting, "client certificate"),
        ({**trusting, **theirs.identity}, "client certificate"),
    ]:
        assert words in await problem_with(triton, tls)


async def test_tls_to_a_plain_upstream_names_its_mend(upstream, ours):
    assert "remove upstreams.default.tls" in await problem_with(upstream, ours.upstream_tls)


async def test_renewed_files_are_used_for_the_next_connection(triton, ours, theirs, tmp_path):
    def install(authority):
        return {
            name: shutil.copy(path, tmp_path / name)
            for name, path in authority.upstream_tls.items()
        }

    async with harness_for(triton, tls=install(theirs)) as harness:
        assert not harness.ready
        install(ours)
        await harness.poll()
        assert harness.ready


async def test_a_refused_config_is_bypassed_until_the_file_has_the_secret(triton, ours, tmp_path):
    (path := tmp_path / "key").write_text("outdated\n")
    request = infer_request("m", {"x": unseen()})
    with capture_logs() as lines:
        async with harness_for(
            triton, tls=ours.upstream_tls, metadata_files={HEADER: path}
        ) as harness:
            result = await harness.infer(request)
            assert (result.status, result.reason) == ("bypass", "config-unavailable")
            await harness.poll()
            [line] = [line for line in lines if line["event"] == "model bypassed"]
            assert "set the header under the upstream's `metadata`" in line["why"]
            path.write_text(f"{SECRET}\n")
            await harness.poll()
            assert [(await harness.infer(request)).status for _ in "12"] == ["miss", "hit"]


async def test_callers_do_not_borrow_the_gateways_metadata(triton, ours):
    path, question = inference_method("ModelConfig"), inference.ModelConfigRequest(name="m")
    async with harness_for(triton, tls=ours.upstream_tls, metadata={HEADER: SECRET}) as harness:
        assert "restricted" in (await harness.client.call(path, question)).details
        own = await harness.client.call(path, question, metadata=[(HEADER, SECRET)])
        assert own.code == grpc.StatusCode.OK


async def test_the_gateways_metadata_is_on_its_own_calls_alone(upstream):
    async with harness_for(upstream, metadata={HEADER: SECRET}) as harness:
        assert {dict(call.metadata).get(HEADER) for call in upstream.calls} == {SECRET}
        upstream.calls.clear()
        await harness.infer()
        await harness.infer(control="no-store")
        await harness.client.call("/no.Such/Method")
        assert {dict(call.metadata).get(HEADER) for call in upstream.calls} == {None}


async def test_no_secret_reaches_the_log_or_the_metrics(triton, ours, listener):
    upstream = {"addresses": [triton.address], "tls": ours.upstream_tls}
    config = {
        "listener": listener,
        "log_level": "debug",
        "tls": ours.listener_tls,
        "admin_token": "s3cret-for-admin",
        "upstreams": {"default": {**upstream, "metadata": {HEADER: SECRET}}},
    }
    request, credentials = infer_request("m", {"x": unseen()}), ours.credentials(ours)
    with GatewayProcess("--model", "m", config=config) as gateway:
        async with TlsClient(gateway.address, credentials) as client:
            for caller in range(100):
                metadata = [("authorization", f"Bearer s3cret-{caller}")]
                assert (await client.infer(request, metadata=metadata)).status == "miss"
        async with TlsClient(gateway.admin_address, credentials) as admin:
            for token, code in [("s3cret-for-admin", "OK"), ("s3cret-wrong", "UNAUTHENTICATED")]:
                metadata = [("authorization", f"Bearer {token}")]
                result = await admin.call(f"/{ADMIN_SERVICE}/Stats", metadata=metadata)
                assert result.code.name == code
        metrics = gateway.metrics().text
        assert await asyncio.to_thread(gateway.stop) == 0
        assert "listening" in gateway.log
        for secret in ("s3cret", ours.key.decode().splitlines()[1]):
            assert secret not in gateway.log + metrics
