# shellcheck shell=bash
# The Python environment of the interop tests and the Python linters. Sourced after packages.sh,
# with $root set to the checkout. It takes gigabytes, so checkouts share one in the user's cache.

venv=${XDG_CACHE_HOME:-$HOME/.cache}/fp8conv/venv

prepare_venv() {
  local requirements=${root:?}/tests/interop/requirements.txt
  local constraints=$root/tests/interop/constraints.txt
  local packers=$root/tests/interop/packers.txt
  local stamp=$venv/installed-pins pins
  pins=$(cat "$requirements" "$constraints" "$packers") || return
  [[ -x $venv/bin/python && -f $stamp && $(<"$stamp") == "$pins" ]] && return 0

  if [[ ! -x $venv/bin/python || ! -x $venv/bin/pip ]]; then
    install_packages python3-venv || return
    python3 -m venv --clear "$venv" || return
  fi
  echo "Installing Python packages into $venv"
  "$venv/bin/python" -m pip install --quiet -r "$requirements" -c "$constraints" || return
  # Off the import path, since transformers would take them for working back ends.
  "$venv/bin/python" -m pip install --quiet --no-deps --no-build-isolation --upgrade \
    --target "$venv/packers" -r "$packers" || return
  printf '%s\n' "$pins" >"$stamp"
} </dev/null >&2
