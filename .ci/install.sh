# shellcheck shell=bash
# Installing what the checks need. Each function does nothing the second time, and may run beside the others.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/gpudeck-test
mkdir -p "$cache"

# again COMMAND...: a download that fails gets two more tries.
again() { "$@" || { sleep 5; "$@"; } || { sleep 20; "$@"; }; }

# with_apt COMMAND...: with fresh package lists. `apt-get update` fails at once if another runs.
with_apt() {
  { flock 9 && { apt-get update -qq && DEBIAN_FRONTEND=noninteractive "$@"; } 9>&-; } 9>"$cache/apt.lock" </dev/null >&2
}

# packages COMMAND:PACKAGE...: install the Debian package of each missing command.
packages() {
  local need missing=()
  for need in "$@"; do command -v "${need%:*}" >/dev/null || missing+=("${need#*:}"); done
  [ ${#missing[@]} = 0 ] || again with_apt apt-get -o DPkg::Lock::Timeout=120 -o Dpkg::Use-Pty=0 \
    install -y -qq --no-install-recommends "${missing[@]}"
}

fill() { [ -e "$1/.complete" ] || { rm -rf "$1" && "${@:2}" && touch "$1/.complete"; }; }

# cached FOLDER COMMAND...: fill a folder of the cache, once.
cached() { { flock 9 && again fill "$@"; } 9>"$1.lock" </dev/null >&2; }

# venv FOLDER REQUIREMENT...
venv() {
  python3 -m venv "$1" &&
    "$1/bin/pip" install --quiet --no-cache-dir --no-compile --disable-pip-version-check "${@:2}"
}

# Two runs of Maven can spoil each other's downloads. These live for seconds, so the optimising compiler only slows them.
export MAVEN_OPTS=${MAVEN_OPTS:--XX:TieredStopAtLevel=1 -XX:+UseSerialGC}
with_maven() { flock "$cache/maven.lock" "$@" </dev/null; }
