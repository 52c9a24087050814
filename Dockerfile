# Any image with Python 3.11 or later as python3, and its venv module.
ARG BASE_IMAGE=python:3.13-slim

# A layer of their own, so that a change to closeknit rebuilds and ships only closeknit.
FROM ${BASE_IMAGE} AS dependencies
ENV PATH=/opt/closeknit/bin:$PATH PYTHONUNBUFFERED=1
COPY requirements.txt /opt/closeknit/
# pip also compiles the bytecode, which a read-only root could not cache later.
RUN python3 -m venv /opt/closeknit \
  && pip install --no-cache-dir --no-deps --only-binary=:all: --requirement /opt/closeknit/requirements.txt \
  && pip uninstall --yes pip

FROM dependencies AS build
RUN python3 -m ensurepip --default-pip
COPY . /src
# The check fails if requirements.txt has fallen behind setup.cfg.
RUN pip install --no-cache-dir --no-deps --root=/out /src \
  && PYTHONPATH="$(echo /out/opt/closeknit/lib/*/site-packages)" pip check

FROM dependencies
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["closeknit"]
COPY --from=build /out/opt/closeknit /opt/closeknit
