# The scoring service, without the training libraries. With no arguments it serves /models:
#   docker run -p 127.0.0.1:8000:8000 --read-only --tmpfs /tmp -v "$PWD/models:/models:ro" fwfm
# `--target training` adds those libraries, for `fwfm train`, `update` and `catalogue`.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS runtime
# Kernels are compiled into the image twice: for any processor of its architecture, and for those with AVX2.
ENV PATH=/opt/fwfm/bin:$PATH \
    FWFM_PORTABLE_KERNELS=1 \
    PYTHONUNBUFFERED=1

FROM runtime AS build
# pip's own settings, for building from a mirror or from wheels kept in the build context.
ARG PIP_INDEX_URL
ARG PIP_NO_INDEX
ARG PIP_FIND_LINKS
WORKDIR /source
COPY . .
RUN python3 -m venv /opt/fwfm \
 && pip install --no-cache-dir --disable-pip-version-check -c constraints.txt . \
 && NUMBA_CPU_NAME=generic python3 -c 'from fwfm.protocols import compile_all_kernels; compile_all_kernels()' \
 && python3 -c 'from fwfm.protocols import compile_all_kernels; compile_all_kernels()'

FROM build AS build-training
ARG PIP_INDEX_URL
ARG PIP_EXTRA_INDEX_URL
ARG PIP_NO_INDEX
ARG PIP_FIND_LINKS
# A small run compiles the trainer's kernels.
RUN pip install --no-cache-dir --disable-pip-version-check -c constraints.txt '.[train]' \
 && fwfm simulate --day 0 --rows 5000 --out /tmp/first.csv \
 && fwfm simulate --day 1 --rows 5000 --out /tmp/next.csv \
 && NUMBA_CPU_NAME=generic fwfm train /tmp/first.csv --epochs 1 --out /tmp/generic \
 && fwfm train /tmp/first.csv --epochs 1 --out /tmp/first \
 && fwfm update /tmp/first /tmp/next.csv --out /tmp/next

FROM runtime AS training
COPY --from=build-training /opt/fwfm /opt/fwfm
USER 10001:10001
CMD ["fwfm", "--help"]

FROM build AS build-serving
RUN pip uninstall --yes --quiet pip setuptools

FROM runtime AS serving
COPY --from=build-serving /opt/fwfm /opt/fwfm
COPY deploy/healthcheck.py /opt/fwfm/healthcheck.py
# /tmp is the only place that the server writes: private copies of its versions.
ENV FWFM_HOST=:: \
    FWFM_PATH=/models
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["python3", "/opt/fwfm/healthcheck.py"]
CMD ["fwfm", "serve"]
