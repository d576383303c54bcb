# The scoring service, without the training libraries. With no arguments it serves /models:
#   docker run -p 127.0.0.1:8000:8000 --read-only --tmpfs /tmp -v "$PWD/models:/models:ro" fwfm
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
# pip's own settings, for building from a mirror or from wheels kept in the build context.
ARG PIP_INDEX_URL
ARG PIP_NO_INDEX
ARG PIP_FIND_LINKS
WORKDIR /source
COPY . .
RUN python3 -m venv /opt/fwfm \
 && /opt/fwfm/bin/pip install --no-cache-dir --disable-pip-version-check -c constraints.txt . \
 && /opt/fwfm/bin/pip uninstall --yes --quiet pip setuptools

FROM ${BASE}
COPY --from=build /opt/fwfm /opt/fwfm
# /tmp is the only place that the server writes: private copies of its versions, and compiled code.
ENV PATH=/opt/fwfm/bin:$PATH \
    FWFM_HOST=0.0.0.0 \
    FWFM_PATH=/models \
    NUMBA_CACHE_DIR=/tmp/numba \
    PYTHONUNBUFFERED=1
COPY deploy/healthcheck.py /opt/fwfm/healthcheck.py
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["python3", "/opt/fwfm/healthcheck.py"]
CMD ["fwfm", "serve"]
