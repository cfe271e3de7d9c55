# shellcheck shell=bash
# llama.cpp's programs, for the tests that read its imatrix files. Those are skipped without them.

# Adds conda-forge's build to the PATH, if micromamba is there to install it in the user's cache.
prepare_llama_cpp() {
  local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/fp8conv/llama.cpp
  command -v llama-imatrix >/dev/null && return 0
  if [[ ! -f $prefix/complete ]] && command -v micromamba >/dev/null; then
    echo "Installing llama.cpp into $prefix"
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
      'llama.cpp=9222=cpu*' && touch "$prefix/complete"
  fi
  if [[ -f $prefix/complete ]]; then PATH=$PATH:$prefix/bin; fi
} </dev/null >&2
