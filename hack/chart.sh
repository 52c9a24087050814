#!/usr/bin/env bash
# `make chart`. Reads IMAGE, HELM and DIST.
set -euo pipefail
source hack/image-name.sh

helm=${HELM:-helm}
command -v "$helm" >/dev/null || fail "This needs Helm 3.14 or later. If it is not on the PATH, give HELM=/path/to/helm"

copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -R charts/closeknit LICENSE "$copy"
mv "$copy/LICENSE" "$copy/closeknit"
if [[ -n ${IMAGE:-} ]]; then
  sed -e '/^image:/,/^  pullPolicy:/{' \
    -e "s|^  repository: .*|  repository: \"$repository\"|" \
    -e "s|^  tag: .*|  tag: \"$tag\"|" \
    -e "s|^  digest: \"\"|  digest: \"$digest\"|" \
    -e '}' -e '/^# No image is published/d' charts/closeknit/values.yaml >"$copy/closeknit/values.yaml"
fi
"$helm" package "$copy/closeknit" --destination "${DIST:-dist}"
echo "Its default image is $repository:$tag${digest:+@$digest}"
