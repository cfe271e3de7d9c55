#include "command/adapters.h"

#include "adapter/attach.h"
#include "adapter/read.h"
#include "adapter/untie.h"
#include "output/guard.h"

static bool open_one(Fp8Adapter *adapter, Fp8Input *file, Fp8Arena *arena,
                     const Fp8ReadOptions *options) {
    const char *path = fp8_adapter_file(arena, adapter->choice.path);
    return path && fp8_input_open(file, arena, path, options) &&
           fp8_findings_allow(&file->model.findings, FP8_BROKEN, arena->error) &&
           fp8_adapter_read(adapter, &file->model);
}

bool fp8_adapters_open(Fp8Adapters *adapters, Fp8Input *input, const Fp8Invocation *invocation,
                       const Fp8Destination *destination) {
    const Fp8Settings *settings = invocation->settings;
    const size_t count = settings->adapters.count;
    Fp8Arena *arena = input->model.arena;
    if (!count)
        return true;
    adapters->options = *input->model.options;
    adapters->options.dtype = NULL;
    adapters->options.shape = NULL;
    if (!(adapters->files = FP8_NEW(arena, Fp8Input, count)) ||
        !(adapters->items = FP8_NEW(arena, Fp8Adapter, count)))
        return false;
    adapters->count = count;
    for (size_t i = 0; i < count; i++) {
        Fp8Adapter *adapter = &adapters->items[i];
        adapter->choice = settings->adapters.items[i];
        if (!open_one(adapter, &adapters->files[i], arena, &adapters->options) ||
            !fp8_guard_spared_file(destination, arena, adapter->file->path, "adapter"))
            return FP8_LOCATE(arena->error, adapter->choice.path, NULL);
    }
    bool is_untied = false;
    return fp8_untie_for_adapters(&is_untied, &input->model, adapters->items, count,
                                  settings->request.catalog) &&
           (!is_untied || fp8_input_regroup(input)) &&
           fp8_adapters_attach(adapters->items, count, &input->model, input->contents);
}

bool fp8_adapters_finish(const Fp8Adapters *adapters) {
    bool ok = true;
    for (size_t i = 0; ok && i < adapters->count; i++)
        ok = fp8_model_finish(&adapters->files[i].model);
    return ok;
}

void fp8_adapters_close(const Fp8Adapters *adapters) {
    for (size_t i = 0; i < adapters->count; i++) {
        fp8_adapter_close(&adapters->items[i]);
        fp8_model_close(&adapters->files[i].model);
    }
}
