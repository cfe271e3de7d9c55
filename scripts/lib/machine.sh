#!/usr/bin/env bash
# Tells Meson's -Dthis_machine what this machine can use.
#   machine.sh cpu          the widest CPU kernels that it runs
#   machine.sh gpu ARCH...  those of nvcc's architectures that its GPUs need
#   machine.sh signature    text that changes when those answers may; quick, unlike nvidia-smi
set -uo pipefail

cpu_has() {
  local flag
  for flag; do grep -qsw "^flags.*$flag" /proc/cpuinfo || return; done
}

cpu() {
  if ! cpu_has avx2 fma bmi2 f16c; then
    echo portable
  elif cpu_has avx512{f,bw,dq,vl}; then
    echo avx512
  else
    echo avx2
  fi
}

gpu() {
  local capabilities capability arch best
  capabilities=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null)
  if [[ ! $capabilities =~ ^([0-9]+\.[0-9][[:space:]]*)+$ ]]; then
    # An old driver lists its GPUs, but not their capabilities.
    if [[ $(nvidia-smi -L 2>/dev/null) == GPU* ]]; then printf '%s\n' "$@"; fi
    return
  fi
  for capability in ${capabilities//./}; do
    # A GPU that is newer than nvcc runs the code for an earlier one.
    best=0
    for arch; do ((arch > capability || arch < best)) || best=$arch; done
    if ((best)); then echo "$best"; fi
  done | sort -nu
}

signature() {
  cpu
  command -v nvidia-smi nvcc /{usr/local,opt}/cuda/bin/nvcc
  grep -hs '^Model:' /proc/driver/nvidia/gpus/*/information
  return 0
}

"$@"
