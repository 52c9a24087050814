# Any image with Python 3.11 or later as python3, and its venv module.
ARG BASE_IMAGE=python:3.13-slim

FROM ${BASE_IMAGE} AS build
RUN python3 -m venv /opt/closeknit
WORKDIR /src
COPY pyproject.toml setup.cfg README.md ./
COPY certs certs
COPY webhook webhook
# pip also compiles the bytecode, which a read-only root could not cache later.
RUN /opt/closeknit/bin/pip install --no-cache-dir .

FROM ${BASE_IMAGE}
COPY --from=build /opt/closeknit /opt/closeknit
ENV PATH=/opt/closeknit/bin:$PATH PYTHONUNBUFFERED=1
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["closeknit"]
