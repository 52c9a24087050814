# Sourced by image.sh and chart.sh. Splits IMAGE into repository, tag and digest.

fail() {
  echo "$*" >&2
  exit 1
}

version=$(sed -n 's/^appVersion: //p' charts/closeknit/Chart.yaml)
host='[A-Za-z0-9][-A-Za-z0-9.]*(:[0-9]+)?'
part='[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*'
pattern="^(($host/)?$part(/$part)*)(:([A-Za-z0-9_][-A-Za-z0-9_.]{0,127}))?(@(sha256:[0-9a-f]{64}))?\$"
[[ ${IMAGE:-closeknit} =~ $pattern ]] ||
  fail "IMAGE=$IMAGE is not an image's name, such as registry.example.com/closeknit:$version"
groups=${#BASH_REMATCH[@]}
repository=${BASH_REMATCH[1]}
tag=${BASH_REMATCH[groups - 3]:-$version}
digest=${BASH_REMATCH[groups - 1]}
