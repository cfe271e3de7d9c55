error_library = static_library('error', 'base/error.c', include_directories: includes, pic: true)
subdir('backend')

sources = files(
  'base/arena.c', 'base/automaton.c', 'base/cancel.c', 'base/host_state.c', 'base/json.c',
  'base/json_edit.c', 'base/json_writer.c', 'base/names.c', 'base/parallel.c', 'base/regex.c',
  'base/system.c', 'base/text.c',
  'core/dtype.c', 'core/engine.c', 'core/findings.c', 'core/recipe.c', 'core/scalar.c', 'core/tensor.c',
  'core/packing.c', 'core/weight.c',
  'io/deflater.c', 'io/descriptor.c', 'io/digest.c', 'io/files.c', 'io/inflater.c', 'io/mapping.c',
  'io/ordered_sink.c', 'io/placed_sink.c', 'io/ranges.c', 'io/replace.c', 'io/source.c',
  'io/composition.c', 'io/loan.c', 'io/memory_sink.c', 'io/remove.c', 'io/spool.c',
  'io/pieces.c', 'io/remote.c', 'io/shelf.c',
  'hub/address.c', 'hub/download.c', 'hub/environment.c', 'hub/http.c', 'hub/hub.c',
  'hub/listing.c', 'hub/repository.c', 'hub/request.c', 'hub/snapshot.c', 'exec/forecast.c',
  'container/container.c', 'container/folder.c', 'container/foreign.c', 'container/model.c',
  'container/npy.c', 'container/npy_header.c', 'container/npy_order.c', 'container/npz.c',
  'container/raw.c', 'container/safetensors.c', 'container/shards.c', 'container/zip_read.c',
  'container/zip_write.c', 'container/downloads.c', 'container/saved_files.c',
  'container/shard_index.c',
  'container/pickle.c', 'container/pytorch.c', 'container/state_dict.c', 'container/strided.c',
  'container/ties.c', 'container/torch_archive.c', 'container/torch_tensor.c',
  'layout/block_fp8.c', 'layout/comfyui.c', 'layout/compressed_tensors.c', 'layout/config.c',
  'layout/detect.c', 'layout/fbgemm.c', 'layout/geometry.c', 'layout/gpt_oss.c', 'layout/layout.c',
  'layout/metadata.c', 'layout/modelopt.c', 'layout/native.c', 'layout/scale_names.c',
  'layout/activations.c', 'layout/bfl.c', 'layout/sdnq.c', 'layout/statements.c', 'layout/leftovers.c',
  'layout/gptq.c', 'layout/integers.c',
  'layout/quanto.c', 'layout/torchao.c', 'container/neighbours.c',
  'arch/architecture.c', 'arch/audit.c', 'arch/catalog.c', 'arch/diffusion.c', 'arch/fusion.c',
  'arch/claims.c', 'arch/diffusion_limits.c', 'arch/mistral.c', 'arch/statement_audit.c',
  'arch/groups.c', 'arch/ignore_list.c', 'arch/module_list.c', 'arch/module_names.c', 'arch/roles.c',
  'arch/activation_audit.c', 'arch/stacks.c', 'arch/verdict.c',
  'adapter/attach.c', 'adapter/read.c', 'adapter/settings.c', 'adapter/targets.c',
  'adapter/untie.c',
  'calibration/calibration.c', 'calibration/moments.c', 'calibration/own_file.c',
  'calibration/cursor.c', 'calibration/decoder.c', 'calibration/gguf.c', 'calibration/imatrix.c',
  'calibration/imatrix_file.c', 'calibration/imatrix_names.c', 'calibration/open.c',
  'plan/advice.c', 'plan/compare.c', 'plan/decide.c', 'plan/decision.c', 'plan/describe.c',
  'plan/documents.c', 'plan/emit.c', 'plan/engine_advice.c', 'plan/input.c', 'plan/passes.c',
  'plan/patterns.c', 'plan/place.c', 'plan/product.c', 'plan/recipes.c', 'plan/repack.c',
  'plan/companions.c', 'plan/diffusion_advice.c', 'plan/partners.c', 'plan/restate.c',
  'plan/activations.c', 'plan/allotment.c', 'plan/damage.c',
  'plan/cuts.c', 'plan/placer.c',
  'plan/outline.c', 'plan/overrides.c', 'plan/request.c', 'plan/sizing.c',
  'plan/results.c', 'plan/swiglu.c', 'plan/target.c', 'plan/verdicts.c', 'plan/verify.c',
  'exec/chunk.c', 'exec/cost.c', 'exec/execute.c', 'exec/operation.c', 'exec/pool.c',
  'exec/factors.c', 'exec/side_cache.c', 'exec/region.c', 'exec/unpack.c',
  'exec/scale_pass.c', 'exec/schedule.c', 'exec/work_unit.c',
  'output/destination.c', 'output/guard.c', 'output/parts.c', 'output/publish.c', 'output/resume.c',
  'output/hub_cache.c', 'output/staging.c', 'output/work_folder.c',
  'report/breakdown.c', 'report/engines.c', 'report/html.c', 'report/json.c', 'report/mix.c', 'report/report.c',
  'report/calibration.c', 'report/summary.c', 'report/tables.c',
  'command/batch.c', 'command/compare.c', 'command/convert.c', 'command/help.c',
  'command/inspect.c', 'command/invocation.c', 'command/job.c', 'command/options.c',
  'command/parse.c', 'command/report_files.c', 'command/report_guard.c', 'command/trial.c',
  'command/adapters.c', 'command/arrays.c',
  'command/keep_above.c', 'command/spelling.c', 'command/validate.c', 'command/verify.c',
)

catalog = ''
foreach engine : ['transformers', 'vllm', 'sglang', 'diffusers', 'comfyui']
  catalog += import('fs').read('../data/architectures' / engine + '.jsonl')
endforeach
sources += configure_file(input: 'arch/built_in_catalog.c.in', output: 'built_in_catalog.c',
  configuration: {'TEXT': catalog.replace('\\', '\\\\').replace('"', '\\"').replace('\n', '\\n')})

dependencies = [cjson, zlib, curl_headers, math, threads, dl]

# The executable and the tests link everything in, so the executable is one file to copy.
core_library = static_library('core', sources,
  include_directories: includes, dependencies: dependencies, pic: true,
  link_with: [backend_library, error_library])
core = declare_dependency(include_directories: includes, dependencies: dependencies,
  link_with: core_library)
cli_sources = files('cli/main.c', 'cli/progress.c')

public_library = shared_library('fp8conv', link_whole: core_library, dependencies: dependencies,
  version: meson.project_version(), soversion: 1, install: not for_python,
  build_by_default: not for_python)
