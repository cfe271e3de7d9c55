#compdef fp8conv

local types='f64 f32 f16 bf16 e4m3 e5m2 e4m3fnuz e5m2fnuz'
local formats='e4m3 e5m2 e4m3fnuz e5m2fnuz e4m7 e3m2 e2m3 e2m1 mxfp8 mxfp6 mxfp4 nvfp4 int8 int4'

_arguments -s -S \
  '1:command:((
    quantize\:"write scaled small floats"
    dequantize\:"restore wide floats"
    convert\:"cast without a scale, or change the container"
    swiglu\:"compute silu(gate) times up"
    inspect\:"list tensors, types and sizes"
    verify\:"check that a checkpoint is sound"
    compare\:"measure the error of B against A"))' \
  '*:input:_files' \
  '--for=[engines that must load it]:engine:_sequence compadd - vllm sglang transformers diffusers comfyui' \
  "--format=[number format]:format:($formats)" \
  '--scale=[what shares a scale]:scale:(row tensor group\:128 block)' \
  '--scale-type=[type of the stored scales]:type:(f32 bf16 f16 pow2)' \
  '--layout=[whose names and config to write]:layout:(compressed-tensors fp8 gpt-oss sdnq bfl comfyui native)' \
  '*--recipe=[another format for the tensors that match]:glob=format: ' \
  '--target-size=[choose the best mix of formats that fits]:size: ' \
  '--round=[rounding]:rounding:(nearest stochastic)' \
  '--seed=[seed of stochastic rounding]:seed: ' \
  '--search[choose each scale for least squared error]' \
  '--calibration=[statistics of the inputs of each layer]:file:_files' \
  '*--lora=[merge this adapter]:adapter:_files' \
  '--shard-size=[cut the weights anew into files of at most this size]:size: ' \
  '--activations=[whether to store scales for inputs]:mode:(dynamic static)' \
  '--kv-cache=[store scales for keys and values]:type:(none fp8)' \
  '--nonfinite=[what NaN or Inf in a weight does]:policy:(error saturate)' \
  "--to=[type to write]:type:($types)" \
  '--overflow=[what a cast does beyond the maximum]:policy:(saturate nonfinite)' \
  '*--include=[convert the tensors that match]:glob: ' \
  '*--exclude=[copy the tensors that match]:glob: ' \
  '*--only=[drop all other tensors]:glob: ' \
  '--select=[indexes along dimension 0]:indexes: ' \
  '--keep-above=[leave tensors with a larger error wide]:error: ' \
  '--split=[where gate and up lie]:split:(first last interleaved)' \
  '--gate=[the gate tensor]:name: ' \
  '--up=[the up tensor]:name: ' \
  '--alpha=[factor inside the sigmoid]:number: ' \
  '--limit=[clamp on gate and up]:number: ' \
  '--up-bias=[added to up]:number: ' \
  '--single-rounding[stay in f32 until the result]' \
  '(-o --output)'{-o+,--output=}'[the output]:output:_files' \
  '(-f --force)'{-f,--force}'[replace an existing output]' \
  "--dtype=[type of raw input]:type:($types)" \
  '--shape=[shape of raw input]:shape: ' \
  '--container=[container of the output]:container:(safetensors npy npz raw)' \
  '--gzip[compress the output]' \
  '--sync[sync the output before it gets its name]' \
  '--resume[keep the shards of an earlier run]' \
  '--part=[convert one share of the shards]:I/N: ' \
  '--device=[where to convert]:device:(auto cpu cuda)' \
  '--threads=[worker threads]:count: ' \
  '--memory=[budget for buffers]:size: ' \
  '(--no-report)--report=[where the JSON report goes]:report:_files' \
  '(--report)--no-report[write no report]' \
  '--html=[write the report as a page]:page:_files' \
  '--json[print the result as JSON]' \
  '--max-error=[exit 3 above this relative L2 error]:error: ' \
  '--dry-run[print the plan and write no model]' \
  '--measure[with --dry-run, compare the main formats]' \
  '(-q --quiet)'{-q,--quiet}'[no progress and no summary]' \
  '(- : *)'{-h,--help}'[show help]' \
  '(- : *)--version[show the version]'
