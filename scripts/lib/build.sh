# shellcheck shell=bash
# Configures and builds the project. Sourced after packages.sh, with $root set to the checkout.
#   FP8CONV_BUILD_DIR       where to build (default: build)
#   FP8CONV_MESON_OPTIONS   options for Meson, such as "-Dgpu_archs=90 -Dwerror=true"

build_dir=$(realpath -m "${FP8CONV_BUILD_DIR:-${root:?}/build}")
setup_options=() # for a new build folder only, since `meson configure` takes time at every call

# build [TARGET...]: silent when everything is up to date, and leaves stdin and stdout alone.
build() {
  local options
  read -ra options <<<"${FP8CONV_MESON_OPTIONS:-}"
  install_build_packages || return

  if [[ ! -f $build_dir/build.ninja ]]; then
    meson setup "${setup_options[@]}" "${options[@]}" "$build_dir" "$root" || return
  elif ((${#options[@]})); then
    meson configure "${options[@]}" "$build_dir" || return
  fi
  [[ $(ninja -C "$build_dir" -n "$@") == *"no work to do"* ]] || ninja -C "$build_dir" "$@"
} </dev/null >&2
