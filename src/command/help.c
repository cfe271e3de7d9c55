#include "base/checked.h"
#include "command/options.h"

enum { HELP_COLUMN = 24 };

static const struct {
    Fp8Command command;
    const char *line;
} examples[] = {
    {FP8_QUANTIZE, "fp8conv quantize Llama-3-8B --for vllm      # writes Llama-3-8B-fp8/"},
    {FP8_QUANTIZE, "fp8conv quantize hf://Qwen/Qwen3-8B --for sglang"},
    {FP8_QUANTIZE, "fp8conv quantize flux1-dev.safetensors --for comfyui"},
    {FP8_QUANTIZE, "fp8conv quantize Qwen3-8B --layout fp8 --max-error 0.03"},
    {FP8_QUANTIZE, "fp8conv quantize Qwen3-8B --dry-run --measure"},
    {FP8_QUANTIZE, "cat m.safetensors | fp8conv quantize --format nvfp4 --search >q.safetensors"},
    {FP8_DEQUANTIZE, "fp8conv dequantize DeepSeek-V3 --to bf16 -o DeepSeek-V3-bf16"},
    {FP8_CONVERT, "fp8conv convert w.raw --dtype bf16 --shape 4096x14336 --to f32 -o w.npy"},
    {FP8_SWIGLU, "fp8conv swiglu x.npy --split last --format e4m3 -o y.safetensors"},
    {FP8_INSPECT, "fp8conv inspect model.safetensors"},
    {FP8_VERIFY, "fp8conv verify Llama-3-8B-fp8 --for sglang"},
    {FP8_COMPARE, "fp8conv compare Llama-3-8B Llama-3-8B-fp8 --html errors.html"},
};

static void write_option(Fp8Text *text, const Fp8Option *option) {
    const Fp8Label letter =
        option->letter ? fp8_label("-%c, ", option->letter) : fp8_label("%s", "");
    const Fp8Label usage =
        fp8_label("  %s--%s %s", letter.text, option->name, option->value ? option->value : "");
    const char *lead = usage.text;
    for (const char *line = option->help; *line; lead = "") {
        const size_t length = strcspn(line, "\n");
        fp8_text_print(text, "%-*s%.*s\n", HELP_COLUMN, lead, (int)length, line);
        line += length + (line[length] != '\0');
    }
}

void fp8_write_help(Fp8Text *text, const Fp8Command *command) {
    fp8_text_add(
        text, command
                  ? "Usage:\n"
                  : "Quantizes model weights to FP8 and other small floats, and back.\n\nUsage:\n");
    for (Fp8Command i = 0; i < (Fp8Command)FP8_COMMAND_COUNT; i++)
        if (!command || *command == i)
            fp8_text_print(text, "  fp8conv %-10s %-21s %s\n", fp8_commands[i].name,
                           fp8_commands[i].operands, fp8_commands[i].summary);
    fp8_text_add(text,
                 "\nAn input is a model folder, a safetensors, PyTorch, NumPy, gzip or raw file, "
                 "- for a pipe,\nor hf://OWNER/NAME[@REVISION][/FILE] on the Hugging Face "
                 "Hub.\n\nExamples:\n");
    for (size_t i = 0; i < FP8_COUNT(examples); i++)
        if (!command || *command == examples[i].command)
            fp8_text_print(text, "  %s\n", examples[i].line);
    fp8_text_add(text, "\nOptions:\n");
    for (const Fp8Option *option = fp8_options; option->name; option++)
        if (!command || option->commands & 1U << *command)
            write_option(text, option);
    fp8_text_add(text,
                 "  -h, --help            this text; after a command, only what that one takes\n"
                 "  --version\n\n"
                 "Exit status: 0 done, 1 failed, 2 misuse, 3 a check failed. See man fp8conv for "
                 "the rest.\n");
}
