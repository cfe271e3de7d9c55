# shellcheck shell=bash
# Runs checks one after another, going on after a failure, and adds up their results.
# A step that runs tests leaves JUnit XML in the file that $junit names.

# start_steps DIR: results go to DIR, which is emptied first.
start_steps() {
  results=$1
  rm -rf "$results"
  mkdir -p "$results"
}

# step NAME COMMAND...
step() {
  local name=$1
  # shellcheck disable=SC2034 # read by the command
  local junit=$results/$name.xml
  shift
  echo "== $name" >&2
  "$@" </dev/null && return 0
  touch "$results/$name.failed"
  return 1
}

# finish_steps [DIR...]: prints the closing line over these steps and those recorded in each DIR,
# and fails if any of them did.
# shellcheck disable=SC2120 # the arguments are optional
finish_steps() {
  python3 "${root:?}/scripts/lib/tally.py" "$results" "$@"
}
