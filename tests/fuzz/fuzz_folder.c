// The input is one JSON file of a model folder or of its adapter, after a byte that chooses the
// folder and the file.
#include "base/names.h"
#include "harness.h"

// seeds.py has these in the same order.
static const char *const fixtures[] = {"wide", "row", "block", "nvfp4", "gptq", "awq", "packed"};
static const char *const files[] = {
    "in/config.json",
    "in/model.safetensors.index.json",
    "in/hf_quant_config.json",
    "lora/adapter_config.json",
};
enum { FIXTURES = sizeof fixtures / sizeof *fixtures, FILES = sizeof files / sizeof *files };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size == 0)
        return 0;
    const int fixture = data[0] % FIXTURES;
    fuzz_clear();
    fuzz_copy_fixture("in", fixtures[fixture]);
    const int file = data[0] / FIXTURES % FILES;
    const bool is_adapter = file == FILES - 1;
    if (is_adapter)
        fuzz_copy_fixture("lora", "lora");
    fuzz_write(files[file], data + 1, size - 1);
    const bool readable = fuzz_parse("in");
    if (fp8_hash(FP8_HASH_START, data, size) >> 60 == 0)
        fuzz_run("verify in");
    if (!readable)
        return 0;
    const char *job = fixture == 0 ? "quantize in -o out" : "dequantize in -o out";
    if (is_adapter)
        job = "quantize in -o out --lora lora --shard-size 1K";
    // The edited config and the new index must parse again.
    if (fuzz_run(job) == FP8_OK)
        REQUIRE(fuzz_parse("out"));
    return 0;
}
