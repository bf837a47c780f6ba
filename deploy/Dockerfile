# From the repository's root: docker build -f deploy/Dockerfile -t infercache:0.1.0 .
# This image's CPython is built with PGO and LTO, and a hit spends much of its time there.
FROM python:3.12-slim AS build
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY compiling compiling
COPY gateway gateway
COPY backends backends
COPY protos protos
RUN python -m venv --without-pip /opt/infercache \
 && python -m pip --python /opt/infercache/bin/python install --no-cache-dir '.[similar]' \
 && /opt/infercache/bin/infercache --version | grep ' compiled$'

FROM python:3.12-slim
COPY --from=build /opt/infercache /opt/infercache
COPY deploy/fill_secret.py /opt/infercache/
# The base image has no bytecode for the standard library, and a read-only root cannot cache it.
RUN python -m compileall -q -x '/(tests?|site-packages)/' /usr/local/lib/python3.12
ENV PATH=/opt/infercache/bin:$PATH \
    INFERCACHE_LISTEN=0.0.0.0:8101 \
    INFERCACHE_HTTP_LISTEN=0.0.0.0:8102
USER 65532:65532
EXPOSE 8100 8101 8102
ENTRYPOINT ["infercache"]
CMD ["serve"]
