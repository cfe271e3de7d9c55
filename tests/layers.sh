#!/usr/bin/env bash
# Usage: tests/layers.sh [EXECUTABLE]
# Fails on an include against the direction of the layers, on includes that form a circle, or on
# an option that the man page lacks.
set -euo pipefail
root=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
executable=$(realpath "${1:-$root/build/fp8conv}")
cd "$root"

# What each layer may include besides itself. "fp8conv" is the public headers in include/.
common="core base fp8conv"
planned="plan adapter calibration arch layout container io $common"
declare -A allowed=(
  [cli]="fp8conv"
  [command]="report output exec backend $planned"
  [report]="exec $planned"
  [output]="$planned"
  [exec]="backend $planned"
  [plan]="$planned"
  [adapter]="arch layout container io kernels $common"
  [calibration]="arch layout container io kernels $common"
  [arch]="layout $common"
  [layout]="$common"
  [container]="io $common"
  [io]="$common"
  [backend]="kernels $common"
  [core]="kernels base fp8conv"
  [base]="fp8conv"
  [kernels]=""
  [fp8conv]=""
)

wrong_includes() {
  local file line text layer header
  while IFS=: read -r file line text; do
    layer=${file#src/}
    layer=${layer#include/}
    layer=${layer%%/*}
    header=${text#*[\"<]}
    header=${header%%[\">]*}
    if [[ ! -v allowed[$layer] ]]; then
      echo "$file: the layer '$layer' has no row in tests/layers.sh"
    elif [[ $header == *../* ]]; then
      echo "$file:$line: write $header from its layer's name, without '..'"
    elif [[ $header == */* && -v allowed[${header%%/*}] ]]; then
      [[ " $layer ${allowed[$layer]} " == *" ${header%%/*} "* ]] ||
        echo "$file:$line: $layer may not include $header"
    fi
  done < <(grep -rnE '^\s*#\s*include\s*["<]' include kernels src)
}

# A header and its source file count as one module.
circles() {
  grep -rE '^\s*#\s*include\s*"' kernels src |
    sed -E 's/^(src\/)?([^:]*)\.[a-z]+:[^"]*"([^"]*)\.[a-z]+".*/\2 \3/' |
    { tsort >/dev/null || true; } 2>&1 | sed 's/^tsort: -: input contains a loop/these include each other/'
}

undocumented_options() {
  local option options manual
  options=$("$executable" --help | grep -oE '(^|[ [,])--?[a-z][a-z0-9-]*' | tr -d ' [,' | sort -u)
  # Roff spells a hyphen \- and changes font with \fB and the like.
  manual=$(sed -E 's/\\-/-/g; s/\\f[BIRP]/ /g' man/fp8conv.1)
  for option in $options; do
    grep -qE -- "(^|[^a-z0-9-])$option([^a-z0-9-]|\$)" <<<"$manual" ||
      echo "man/fp8conv.1 lacks $option, which --help lists"
  done
}

shopt -s inherit_errexit
findings=$(
  wrong_includes
  circles
  undocumented_options
)
if [[ -n $findings ]]; then
  echo "$findings" >&2
  exit 1
fi
