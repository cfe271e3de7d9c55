# shellcheck shell=bash
# Bash completion for fp8conv. Where it offers nothing, bash offers file names.

_fp8conv() {
  local word=$2 previous=$3 choices=
  # Bash splits --option=value at the equals sign.
  [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}

  case $previous in
    --for) choices='vllm sglang transformers diffusers comfyui' ;;
    --format) choices='e4m3 e5m2 e4m3fnuz e5m2fnuz e4m7 e3m2 e2m3 e2m1 mxfp8 mxfp6 mxfp4 nvfp4 int8 int4' ;;
    --scale) choices='row tensor group:128 block' ;;
    --scale-type) choices='f32 bf16 f16 pow2' ;;
    --layout) choices='compressed-tensors fp8 gpt-oss sdnq bfl comfyui native' ;;
    --round) choices='nearest stochastic' ;;
    --activations) choices='dynamic static' ;;
    --kv-cache) choices='none fp8' ;;
    --nonfinite) choices='error saturate' ;;
    --overflow) choices='saturate nonfinite' ;;
    --to | --dtype) choices='f64 f32 f16 bf16 e4m3 e5m2 e4m3fnuz e5m2fnuz' ;;
    --split) choices='first last interleaved' ;;
    --container) choices='safetensors npy npz raw' ;;
    --device) choices='auto cpu cuda' ;;
    *)
      if [[ $word == -* ]]; then
        choices='--activations --alpha --calibration --container --device --dry-run --dtype
          --exclude --for --force --format --gate --gzip --help --html --include --json --keep-above
          --kv-cache --layout --limit --lora --max-error --measure --memory --no-report --nonfinite
          --only --output --overflow --part --quiet --recipe --report --resume --round --scale
          --scale-type --search --seed --select --shape --shard-size --single-rounding --split --sync
          --target-size --threads --to --up --up-bias --version'
      elif ((COMP_CWORD == 1)); then
        choices='quantize dequantize convert swiglu inspect verify compare'
      fi
      ;;
  esac
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -o default -F _fp8conv fp8conv
