error_library = static_library('error', 'base/error.c', include_directories: includes, pic: true)
subdir('backend')

sources = files(
  'base/arena.c', 'base/json.c', 'base/json_edit.c', 'base/json_writer.c', 'base/names.c',
  'base/parallel.c', 'base/system.c', 'base/text.c',
  'model/dtype.c', 'model/findings.c', 'model/recipe.c', 'model/tensor.c', 'model/weight.c',
  'io/deflater.c', 'io/descriptor.c', 'io/digest.c', 'io/files.c', 'io/inflater.c', 'io/mapping.c',
  'io/ordered_sink.c', 'io/placed_sink.c', 'io/ranges.c', 'io/replace.c', 'io/source.c',
  'io/spool.c',
  'container/container.c', 'container/folder.c', 'container/foreign.c', 'container/model.c',
  'container/npy.c', 'container/npy_header.c', 'container/npy_order.c', 'container/npz.c',
  'container/raw.c', 'container/safetensors.c', 'container/shards.c', 'container/zip_read.c',
  'container/zip_write.c',
  'dialect/announce_config.c', 'dialect/announce_ignored.c', 'dialect/announce_warnings.c',
  'dialect/audit.c', 'dialect/config.c', 'dialect/detect.c', 'dialect/geometry.c',
  'dialect/layout.c', 'dialect/metadata.c', 'dialect/pairing.c', 'dialect/rules.c',
  'plan/builder.c', 'plan/compare.c', 'plan/emit_quantized.c', 'plan/emit_wide.c', 'plan/headers.c',
  'plan/input.c', 'plan/patterns.c', 'plan/plan.c', 'plan/repack.c', 'plan/review.c',
  'plan/select.c', 'plan/swiglu.c', 'plan/verify.c',
  'run/batch.c', 'run/breakdown.c', 'run/conversion.c', 'run/cost.c', 'run/destination.c',
  'run/engine.c', 'run/examination.c', 'run/guard.c', 'run/invocation.c', 'run/load.c',
  'run/measuring.c', 'run/operation.c', 'run/pace.c', 'run/parts.c', 'run/piece.c',
  'run/pipeline.c', 'run/publish.c', 'run/record.c', 'run/report.c', 'run/report_html.c',
  'run/report_json.c', 'run/schedule.c', 'run/stage.c', 'run/survey.c', 'run/window.c',
  'command/help.c', 'command/job.c', 'command/options.c', 'command/parse.c',
  'command/report_files.c', 'command/settle.c', 'command/summary.c', 'command/tables.c',
)
dependencies = [cjson, zlib, math, threads, dl]

# The executable and the tests link everything in, so the executable is one file to copy.
core_library = static_library('core', sources,
  include_directories: includes, dependencies: dependencies, pic: true,
  link_with: [backend_library, error_library])
core = declare_dependency(include_directories: includes, dependencies: dependencies,
  link_with: core_library)
cli_sources = files('cli/main.c', 'cli/progress.c')

public_library = shared_library('fp8conv', link_whole: core_library, dependencies: dependencies,
  version: meson.project_version(), soversion: 1, install: true)
