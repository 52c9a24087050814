# Any image with Python 3.11 or later as python3, and its venv module.
ARG BASE_IMAGE=python:3.13-slim

FROM ${BASE_IMAGE} AS build
RUN python3 -m venv /opt/closeknit
ENV PATH=/opt/closeknit/bin:$PATH PIP_NO_CACHE_DIR=1
WORKDIR /src
# pip also compiles the bytecode, which a read-only root could not cache later.
COPY requirements.txt ./
RUN pip install --no-deps --only-binary=:all: --requirement requirements.txt
COPY pyproject.toml setup.cfg README.md LICENSE ./
COPY certs certs
COPY webhook webhook
# The check fails if requirements.txt has fallen behind setup.cfg.
RUN pip install --no-deps . && pip check && pip uninstall --yes pip

FROM ${BASE_IMAGE}
COPY --from=build /opt/closeknit /opt/closeknit
ENV PATH=/opt/closeknit/bin:$PATH PYTHONUNBUFFERED=1
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["closeknit"]
