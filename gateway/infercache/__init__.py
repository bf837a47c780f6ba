"""A caching gateway for the KServe v2 gRPC protocol.

The public API is these names, at these paths. Everything else may change in any release.

    infercache.app.Gateway                        checks, starts, reloads and drains a gateway
    infercache.app.ModelReport                    what `Gateway.check` says of each model
    infercache.config.settings.Settings           the configuration that a gateway is built from
    infercache.config.errors.ConfigError          what an operator must fix before it can run
    infercache.listeners.grpcio.GrpcioListener    the listener built on grpcio's server

They are not imported here, so that a command loads only what it uses.
"""

import infercache_compiled

infercache_compiled.activate()
