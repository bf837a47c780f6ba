"""The listener's TLS files in grpcio's form."""

from functools import partial

import grpc

from infercache.config.secrets import read_file
from infercache.config.settings import ListenerTls
from infercache.transport.tls import Renewed, server_context


def server_credentials(tls: ListenerTls) -> grpc.ServerCredentials:
    """Makes credentials that follow changes to the TLS files, checked at each handshake."""
    renewed = Renewed(tls, partial(_configuration, tls))
    in_use = renewed.current()

    def if_changed() -> grpc.ServerCertificateConfiguration | None:
        nonlocal in_use
        before, in_use = in_use, renewed.current()
        return None if in_use is before else in_use

    return grpc.dynamic_ssl_server_credentials(
        in_use,
        if_changed,  # type: ignore[arg-type]  # the stubs lack None, which means "no change"
        require_client_authentication=tls.client_ca_file is not None,
    )


def _configuration(tls: ListenerTls) -> grpc.ServerCertificateConfiguration:
    """Reads the TLS files into grpcio's form. Raises ConfigError."""
    server_context(tls)  # for its errors: grpcio does not say what is wrong with a file
    identity = read_file(tls.key_file, "tls.key_file"), read_file(tls.cert_file, "tls.cert_file")
    ca = read_file(tls.client_ca_file, "tls.client_ca_file") if tls.client_ca_file else None
    return grpc.ssl_server_certificate_configuration([identity], ca)
