"""Every TLS client takes the CA that `openssl req -x509` makes, which strict checks refuse."""

import asyncio
import ssl

import pytest
import urllib3.connection
from aiohttp import web

from infercache.config.settings import UpstreamTls
from infercache.telemetry.trace_export import TraceExport
from infercache.transport.tls import client_context
from loadtest.testbed.install import run
from loadtest.testbed.process import free_port
from loadtest.testbed.redis import Redis
from tests.redis.opening import assert_works, opened
from tests.security.certificates import Authority
from tests.support import internals


@pytest.fixture(autouse=True)
def defaults_as_strict_as_from_python_3_13(monkeypatch):
    def strictly(make):
        def made(*arguments, **options):
            context = make(*arguments, **options)
            context.verify_flags |= ssl.VERIFY_X509_STRICT
            return context

        return made

    for module, name in (
        (ssl, "create_default_context"),
        (urllib3.connection, "create_urllib3_context"),
    ):
        monkeypatch.setattr(module, name, strictly(getattr(module, name)))


@pytest.fixture
def files(tmp_path):
    ca, ca_key, cert, key = (tmp_path / name for name in ("ca", "ca-key", "cert", "key"))
    make = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-nodes",
    ]
    run(*make, "-subj", "/CN=ca", "-out", ca, "-keyout", ca_key)
    signed = ["-CA", ca, "-CAkey", ca_key, "-addext", "subjectAltName=IP:127.0.0.1"]
    run(*make, *signed, "-subj", "/CN=server", "-out", cert, "-keyout", key)
    return ca, cert, key


def tls_redis(port, ca, cert, key):
    return Redis(
        "--tls-port", port, "--tls-ca-cert-file", ca, "--tls-cert-file", cert, "--tls-key-file", key
    )


async def test_redis(files):
    ca, cert, key = files
    with tls_redis(port := free_port(), *files):
        await assert_works(
            host="127.0.0.1", port=port, tls_enabled=True, cacert=ca, cert=cert, key=key
        )


async def test_redis_takes_renewed_files(tmp_path):
    ours = Authority(tmp_path)
    files = {"cacert": ours.ca_file, "cert": ours.cert_file, "key": ours.key_file}
    with tls_redis(port := free_port(), *files.values()) as server:
        async with opened(host="127.0.0.1", port=port, tls_enabled=True, **files) as tier:
            Authority(tmp_path)
            server.kill()
            server.start()
            assert await tier.store.create("t", {"a": b"1"}) == {"a": b"1"}


@pytest.fixture
async def https(files):
    """The port of a server with that certificate, and the bodies posted to it."""

    async def post(request):
        posted.append(await request.read())
        return web.Response()

    app, posted, port = web.Application(), [], free_port()
    app.router.add_post("/v1/traces", post)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*files[1:])
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, ssl_context=context).start()
    yield port, posted
    await runner.cleanup()


async def test_upstreams(files, https):
    strict = ssl.create_default_context(cafile=files[0])
    with pytest.raises(ssl.SSLCertVerificationError):
        await asyncio.open_connection("127.0.0.1", https[0], ssl=strict)
    ours = client_context(UpstreamTls(ca_file=files[0]), "tls")
    _, writer = await asyncio.open_connection("127.0.0.1", https[0], ssl=ours)
    assert writer.get_extra_info("peercert")["subject"] == ((("commonName", "server"),),)
    writer.close()


@pytest.mark.parametrize("trusted", [True, False])
async def test_spans_over_http(files, https, monkeypatch, tmp_path, trusted):
    port, posted = https
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"https://127.0.0.1:{port}/v1/traces")
    ca = files[0] if trusted else Authority(tmp_path / "other").ca_file
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", str(ca))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "30" if trusted else "0.5")
    internals.set_seconds(monkeypatch, "trace flush", 60)
    export = TraceExport()
    export.tracer.start_span("the-span").end()
    await export.close()
    assert (b"the-span" in b"".join(posted)) == trusted
