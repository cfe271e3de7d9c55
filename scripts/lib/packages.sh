# shellcheck shell=bash
# Installs Debian or Ubuntu packages. Sourced; leaves stdin and stdout to the caller.

# install_packages NAME...: installs those that are missing, and is silent when none is.
install_packages() {
  # On other systems the build itself names what it lacks.
  command -v dpkg-query >/dev/null || return 0

  local installed name missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  installed=$(dpkg-query -W -f '<${Package} ${db:Status-Status}>' "$@" 2>/dev/null) || true
  for name; do
    [[ $installed == *"<$name installed>"* ]] || missing+=("$name")
  done
  ((${#missing[@]})) || return 0

  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "Packages are missing. As root, run: apt-get install ${missing[*]}" >&2
      return 1
    fi
    apt=(sudo "${apt[@]}")
  fi
  echo "Installing ${missing[*]}" >&2
  {
    # One unreachable package source should not stop an install from the others.
    "${apt[@]}" update || true
    "${apt[@]}" install -y --no-install-recommends "${missing[@]}"
  } </dev/null >&2
}

install_build_packages() {
  install_packages build-essential meson ninja-build pkg-config \
    libcjson-dev libcmocka-dev zlib1g-dev || return
  # Its flavours exclude each other, and any of them has the headers.
  pkg-config --exists libcurl || install_packages libcurl4-openssl-dev
}

# The distribution's packages belong to its own interpreter, which may not be first on PATH.
system_python() {
  if command -v dpkg-query >/dev/null; then echo /usr/bin/python3; else echo python3; fi
}
