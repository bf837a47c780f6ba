# From the repository's root: docker build -f deploy/Dockerfile -t infercache .
# docs/image.md explains the build arguments.

# This image's CPython is built with PGO and LTO, and a hit spends much of its time there.
ARG BASE_IMAGE=python:3.12-slim

FROM ${BASE_IMAGE} AS build
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev
WORKDIR /src
ENV PIP_NO_CACHE_DIR=1 PIP_ONLY_BINARY=:all: PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore

# The locked packages come before the source, so that an edit to the source reuses their layer.
COPY deploy/lock lock
RUN python -m pip install --require-hashes --requirement lock/build.txt \
 && python -m venv --without-pip /opt/infercache \
 && python -m pip --python /opt/infercache/bin/python install --require-hashes --requirement lock/runtime.txt

COPY pyproject.toml README.md LICENSE ./
COPY compiling compiling
COPY gateway gateway
COPY backends backends
COPY protos protos
ARG CFLAGS
ARG INFERCACHE_INTERPRETED
# With no index, a dependency that the lock lacks fails the build. So does a compiler that does not
# work, which would otherwise give a slower image without an error.
RUN python -m pip wheel --no-deps --no-build-isolation --check-build-dependencies --wheel-dir dist . \
 && python -m pip --python /opt/infercache/bin/python install --no-index "$(echo dist/*.whl)[similar]" \
 && /opt/infercache/bin/infercache --version > version \
 && { [ -n "$INFERCACHE_INTERPRETED" ] || grep -w compiled version; }

FROM ${BASE_IMAGE}
COPY --from=build /opt/infercache /opt/infercache
COPY deploy/fill_secret.py /opt/infercache/
# The base image has no bytecode for the standard library, and a read-only root cannot cache it.
RUN python -m compileall -q -x '/(tests?|site-packages)/' \
    "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
ENV PATH=/opt/infercache/bin:$PATH \
    INFERCACHE_LISTEN=0.0.0.0:8101 \
    INFERCACHE_HTTP_LISTEN=0.0.0.0:8102
USER 65532:65532
EXPOSE 8100 8101 8102
ENTRYPOINT ["infercache"]
CMD ["serve"]
