#!/bin/bash
# Builds the image and serves from it, with neither a Docker engine nor a registry.
# Needs root, Debian's buildah, mmdebstrap and curl, and Python 3.11 (the base's) as $PYTHON or python3.
# BASE_TAR names a file in which to keep the stand-in base between runs.
set -euo pipefail
cd "$(dirname "$0")/.."

python=${PYTHON:-python3}
work=$(mktemp -d)
base=${BASE_TAR:-$work/base.tar}
server=
trap '[ -z "$server" ] || kill "$server" 2>/dev/null || true; wait; rm -rf "$work"' EXIT
export BUILDAH_ISOLATION=chroot
buildah=(buildah --storage-driver vfs --root "$work/storage" --runroot "$work/run")
fail() { echo "check-image: $1" >&2; exit 1; }

[ -f "$base" ] || mmdebstrap --quiet --variant=minbase --include=python3,python3-venv bookworm "$base"
container=$("${buildah[@]}" from scratch)
"${buildah[@]}" add --quiet "$container" "$base" /
"${buildah[@]}" commit --quiet --rm "$container" localhost/base

mkdir "$work/context"
cp -r .dockerignore Dockerfile LICENSE README.md constraints.txt pyproject.toml deploy model_export service "$work/context"
"$python" -m pip download --quiet --dest "$work/context/wheels" -c constraints.txt "$work/context" hatchling
"${buildah[@]}" build --format docker --pull-never --tag localhost/fwfm --build-arg BASE=localhost/base \
    --build-arg PIP_NO_INDEX=1 --build-arg PIP_FIND_LINKS=/source/wheels "$work/context"

container=$("${buildah[@]}" from --pull-never localhost/fwfm)
port=$("$python" -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
mkdir -m 755 "$work/models"
cp -r service/fwfm/demo "$work/models/v1"
chmod -R a+rX "$work/models"
# The container shares this machine's network, so it listens on loopback.
inside=("${buildah[@]}" run --env FWFM_HOST=127.0.0.1 --env "FWFM_PORT=$port" -v "$work/models:/models:ro" "$container" --)

[ "$("${inside[@]}" id -u)" = 10001 ] || fail "the image does not run as its own user"
"${inside[@]}" python3 -c 'import importlib.util as u; assert not u.find_spec("torch")' || fail "torch is in the image"

# Serves with the given command, scores the model's own example, and stops on SIGTERM.
check() {
    ! "${inside[@]}" python3 /opt/fwfm/healthcheck.py 2>/dev/null || fail "healthy with no server"
    "${inside[@]}" sh -c 'echo $$; exec "$@" >&2' sh "$@" >"$work/pid" &
    for _ in $(seq 120); do curl -fs -o /dev/null "http://127.0.0.1:$port/health/ready" && break; sleep 0.5; done
    server=$(cat "$work/pid")
    "${inside[@]}" python3 /opt/fwfm/healthcheck.py || fail "$* did not become healthy"
    curl -fsS "http://127.0.0.1:$port/model" |
        "$python" -c 'import json, sys; print(json.dumps(json.load(sys.stdin)["example"]))' |
        curl -fsS -d @- "http://127.0.0.1:$port/predict" | grep '"predictions":\[0\.' || fail "$* gave no score"
    kill -TERM "$server"
    wait $! || fail "$* did not exit cleanly on SIGTERM"
    server=
}
check fwfm demo
check fwfm serve

# buildah cannot make the root read-only, so that is done by hand, with the image's own environment.
root=$("${buildah[@]}" mount "$container")
mapfile -t environment < <("${inside[@]}" env)
read_only=(unshare --mount sh -ec 'mount --bind -o ro "$0" "$0"; mount -t tmpfs tmpfs "$0/tmp"
    for each in dev proc sys; do mount --rbind "/$each" "$0/$each"; done
    exec chroot --userspec 10001:10001 "$0" env -i "$@"' "$root" "${environment[@]}")
started=$(date +%s%N)
"${read_only[@]}" fwfm demo >&2 &
server=$!
for _ in $(seq 1500); do curl -fs -o /dev/null "http://127.0.0.1:$port/health/ready" && break; sleep 0.02; done
milliseconds=$((($(date +%s%N) - started) / 1000000))
curl -fsS -o /dev/null "http://127.0.0.1:$port/health/ready" || fail "no start on a read-only root"
echo "check-image: ready in $milliseconds ms on a read-only root"
echo "check-image: passed; the program takes $(du -sm "$root/opt/fwfm" | cut -f1) MB"
