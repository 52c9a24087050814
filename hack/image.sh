#!/usr/bin/env bash
# `make image`. Reads IMAGE, BUILDER, BASE_IMAGE and BUILD_FLAGS.
set -euo pipefail -o noglob
source hack/image-name.sh

[[ -z $digest ]] || fail "An image has no digest until it is pushed: give IMAGE=$repository:$tag"
if [[ -z ${BUILDER:-} ]]; then
  for candidate in docker podman buildah; do
    command -v "$candidate" >/dev/null && BUILDER=$candidate && break
  done
fi
[[ -n ${BUILDER:-} ]] || fail "This needs docker, podman or buildah."
command -v "${BUILDER%% *}" >/dev/null || fail "BUILDER=$BUILDER is not installed."

$BUILDER build ${BASE_IMAGE:+"--build-arg=BASE_IMAGE=$BASE_IMAGE"} ${BUILD_FLAGS:-} --tag "$repository:$tag" . ||
  fail "${BUILDER%% *} could not build the image. BUILDER= chooses among docker, podman and buildah."
if [[ $repository == */* ]]; then
  echo "Built. To push it: $BUILDER push $repository:$tag"
else
  echo "Built $repository:$tag. For a name that you can push, give IMAGE=registry.example.com/$repository:$tag"
fi
