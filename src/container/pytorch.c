#include "container/pytorch.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/checked.h"
#include "container/state_dict.h"
#include "container/torch_archive.h"
#include "container/torch_tensor.h"

// Views can show the same bytes any number of times.
enum { MOST_GROWTH = 64, FREE_GROWTH_BYTES = 16 << 20 };

// A view can be made to need a read for each element. These bound the bytes read for all copies.
enum { READS_PER_STORED_BYTE = 512, FREE_READ_BYTES = 1 << 30 };

// Planning reads small tensors, such as scales and markers, even where only headers are needed.
enum { SMALL_BYTES = 64 << 10 };

enum { LEFT_OUT_NAMED = 6 };

// The order of safetensors' own writer, so that both routes give the same file.
#define TYPE_ORDER                                                                           \
    " U64 I64 F64 C64 F32 U32 I32 BF16 F16 U16 I16 F8_E5M2FNUZ F8_E4M3FNUZ F8_E8M0 F8_E4M3 " \
    "F8_E5M2 I8 U8 F4 BOOL "

typedef struct {
    Fp8Tensor *tensor;
    const Fp8ZipMember *storage;
    Fp8Strided view;
    size_t type_rank;
} Entry;

typedef struct {
    Fp8File *file;
    Fp8Arena *arena;
    Fp8Arena scratch; // for the pickle's values
    Fp8Need need;
    Fp8TorchArchive archive;
    Entry *entries;
    size_t count;
    uint64_t end; // of the source, with what was added to it
    bool is_extended, is_deepspeed;
    uint64_t read_allowance;
    Fp8Names inflated; // where a deflated storage's bytes are, by its member's name
} Reader;

static bool read_entry(Entry *entry, Reader *self, const Fp8StateEntry *found) {
    Fp8Error *error = self->arena->error;
    Fp8TorchTensor tensor;
    if (!fp8_torch_tensor(&tensor, found->value, error))
        return false;
    *entry = (Entry){.storage = fp8_names_get(&self->archive.storages, tensor.storage.key),
                     .view = tensor.view};
    if (!entry->storage || entry->storage->size != tensor.storage.bytes)
        return FP8_FAIL(error, "its storage %s is missing or has another size, " FP8_PICKLE_DAMAGED,
                        tensor.storage.key);
    if (tensor.shape.rank == 1 && !tensor.shape.dims[0] && self->is_deepspeed)
        return FP8_FAIL(error,
                        "it is an empty placeholder, as DeepSpeed's ZeRO-3 saves them; gather "
                        "the weights with the checkpoint's zero_to_fp32.py");
    if (self->archive.big_endian)
        entry->view.swapped_bytes =
            tensor.view.element_bytes / (fp8_equal(tensor.dtype->name, "c64") ? 2 : 1);
    const char *order = TYPE_ORDER;
    entry->type_rank =
        (size_t)(strstr(order, fp8_label(" %s ", tensor.dtype->safetensors).text) - order);
    const char *name =
        fp8_arena_string(self->arena, self->file->lone ? FP8_LONE_NAME : found->name);
    return name && (entry->tensor = fp8_file_add_tensor(
                        self->file, self->arena,
                        &(Fp8Tensor){.name = name, .dtype = tensor.dtype, .shape = &tensor.shape}));
}

static bool check_growth(Reader *self) {
    Fp8Names seen = {0};
    Fp8Arena arena = {.error = self->arena->error};
    uint64_t stored = 0, shown = 0;
    bool ok = true;
    for (const Entry *entry = self->entries; ok && entry < self->entries + self->count; entry++) {
        shown = fp8_min(shown + entry->tensor->bytes, FP8_MAX_SIZE);
        if (!fp8_names_get(&seen, entry->storage->name))
            stored = fp8_min(stored + entry->storage->size, FP8_MAX_SIZE);
        ok = fp8_names_put(&seen, &arena, entry->storage->name, entry);
    }
    fp8_arena_free(&arena);
    self->read_allowance = FREE_READ_BYTES + READS_PER_STORED_BYTE * stored;
    return ok && (shown <= FREE_GROWTH_BYTES + MOST_GROWTH * stored ||
                  FP8_FAIL(arena.error,
                           "its tensors repeat %" PRIu64 " stored bytes to fill %" PRIu64
                           ", and the limit is %d times as many plus %d; save the expanded ones "
                           "with contiguous()",
                           stored, shown, MOST_GROWTH, FREE_GROWTH_BYTES));
}

// Takes room in a temporary file that follows the input's own bytes.
static bool reserve(uint64_t *offset, Reader *self, uint64_t bytes) {
    if (!self->is_extended && !fp8_source_extend(&self->file->source, self->arena->error))
        return false;
    self->is_extended = true;
    *offset = self->end;
    return fp8_checked_add(&self->end, self->end, bytes) ||
           FP8_FAIL(self->arena->error, "it is over the limit of 2^53 bytes, " FP8_PICKLE_DAMAGED);
}

// PyTorch never deflates, but it reads archives that were packed anew.
static bool find_storage(uint64_t *offset, Reader *self, const Fp8ZipMember *storage) {
    *offset = storage->stored.begin;
    if (!storage->deflated)
        return true;
    uint64_t *known = fp8_names_get(&self->inflated, storage->name);
    if (!known &&
        (!(known = FP8_NEW(&self->scratch, uint64_t, 1)) || !reserve(known, self, storage->size) ||
         !fp8_names_put(&self->inflated, &self->scratch, storage->name, known) ||
         !fp8_zip_extract(self->file->source, *known, self->file->source, storage,
                          self->arena->error)))
        return false;
    *offset = *known;
    return true;
}

// Only a tensor that does not lie in the file as safetensors would have it is copied.
static bool place(Reader *self, const Entry *entry) {
    Fp8Tensor *tensor = entry->tensor;
    Fp8Strided view = entry->view;
    const bool is_plain = fp8_strided_is_plain(&view);
    uint64_t start;
    if (self->need == FP8_NEED_HEADERS &&
        (entry->storage->deflated ? entry->storage->size > SMALL_BYTES
                                  : !is_plain && tensor->bytes > SMALL_BYTES)) {
        tensor->offset = FP8_MAX_SIZE; // where any read fails
        return true;
    }
    if (!find_storage(&start, self, entry->storage))
        return false;
    tensor->offset = view.offset += start;
    return is_plain || (reserve(&tensor->offset, self, tensor->bytes) &&
                        fp8_strided_copy(self->file->source, tensor->offset, &view,
                                         &self->read_allowance, self->arena->error));
}

// Equal for tensors that are the same view of the same storage.
static const char *identity_of(Reader *self, const Entry *entry) {
    const Fp8Strided *view = &entry->view;
    Fp8Text text = {0};
    fp8_text_print(&text, "%s %s %" PRIu64 " %" PRIu64, entry->tensor->dtype->name,
                   fp8_shape_label(entry->tensor->shape).text, view->offset, view->flipped_bits);
    for (uint32_t i = 0; i < view->shape.rank; i++)
        fp8_text_print(&text, " %" PRIu64 "x%" PRIu64, view->shape.dims[i], view->strides[i]);
    fp8_text_print(&text, ":%s", entry->storage->name);
    return fp8_text_finish(&text, &self->scratch);
}

static bool place_all(Reader *self) {
    Fp8Names firsts = {0};
    uint32_t ties = 0;
    for (Entry *entry = self->entries; entry < self->entries + self->count; entry++) {
        if (!entry->tensor->bytes)
            continue;
        fp8_strided_simplify(&entry->view);
        const char *identity = identity_of(self, entry);
        Fp8Tensor *first = identity ? fp8_names_get(&firsts, identity) : NULL;
        if (first) {
            entry->tensor->offset = first->offset;
            entry->tensor->tie = first->tie = first->tie ? first->tie : ++ties;
        } else if (!identity || !place(self, entry) ||
                   !fp8_names_put(&firsts, &self->scratch, identity, entry->tensor)) {
            return false;
        }
    }
    return true;
}

static int by_type_and_name(const void *a, const void *b) {
    const Entry *x = a, *y = b;
    return x->type_rank != y->type_rank ? (x->type_rank < y->type_rank ? -1 : 1)
                                        : strcmp(x->tensor->name, y->tensor->name);
}

static bool note_choice(const Reader *self, const Fp8StateDict *found) {
    const Fp8Pairs *left_out = &found->left_out;
    Fp8File *file = self->file;
    if (!*found->chosen && !left_out->count)
        return true;
    Fp8Text text = {0};
    if (*found->chosen)
        fp8_text_print(&text, "the weights are taken from its entry %.*s%s",
                       (int)strlen(found->chosen) - 1, found->chosen, left_out->count ? "; " : "");
    for (size_t i = 0; i < fp8_min(left_out->count, LEFT_OUT_NAMED); i++)
        fp8_text_print(&text, "%s%.100s%s", i ? ", " : "left out: ", left_out->items[i].key,
                       i < found->left_out_with_tensors ? " (with tensors)" : "");
    if (left_out->count > LEFT_OUT_NAMED)
        fp8_text_print(&text, " and %zu more", left_out->count - LEFT_OUT_NAMED);
    bool ok = (file->remark = fp8_text_finish(&text, self->arena));
    for (size_t i = 0; ok && i < left_out->count; i++) {
        Fp8Pair entry = left_out->items[i];
        ok = (entry.key = fp8_arena_string(self->arena, entry.key)) &&
             FP8_APPEND(self->arena, file->left_out, entry);
    }
    return ok;
}

static bool list_archive(Reader *self) {
    Fp8File *file = self->file;
    Fp8Error *error = self->arena->error;
    Fp8StateDict found;
    // Tensors may share bytes, which a stream would give only once.
    if (fp8_source_is_stream(file->source))
        fp8_source_keep_everything(file->source);
    if (!fp8_source_size(file->source, &self->end, error) ||
        !fp8_state_dict_find(&found, &self->scratch, self->archive.root,
                             self->archive.pickle_bytes) ||
        !(self->entries = FP8_NEW(&self->scratch, Entry, found.entries.count)))
        return false;
    self->is_deepspeed = fp8_pickle_get(self->archive.root, "param_shapes");
    file->lone = fp8_torch_is_data(self->archive.root);
    for (; self->count < found.entries.count; self->count++)
        if (!read_entry(&self->entries[self->count], self, &found.entries.items[self->count]))
            return FP8_LOCATE(error, NULL, found.entries.items[self->count].name);
    if (!check_growth(self) || !place_all(self))
        return false;
    qsort(self->entries, self->count, sizeof *self->entries, by_type_and_name);
    for (size_t i = 0; i < self->count; i++)
        file->tensors.items[i] = self->entries[i].tensor;
    return note_choice(self, &found) &&
           FP8_APPEND(self->arena, file->metadata, (Fp8Pair){"format", "pt"});
}

// `members` is NULL for the old form.
static bool list_either(Fp8File *file, Fp8Arena *arena, const Fp8ReadOptions *options,
                        const Fp8ZipMembers *members) {
    Reader self = {.file = file,
                   .arena = arena,
                   .scratch = {.error = arena->error, .cancel = arena->cancel},
                   .need = options->need};
    const bool ok =
        (members ? fp8_torch_read_zip(&self.archive, &self.scratch, file->source, members)
                 : fp8_torch_read_legacy(&self.archive, &self.scratch, file->source)) &&
        list_archive(&self);
    fp8_arena_free(&self.scratch);
    return ok;
}

bool fp8_pytorch_list_zip(Fp8File *file, Fp8Arena *arena, const Fp8ReadOptions *options,
                          const Fp8ZipMembers *members) {
    file->container = &fp8_pytorch;
    if (options->dtype && !options->describes_if_needed)
        return FP8_FAIL_USAGE(arena->error,
                              "--dtype is for raw and NumPy input, and PyTorch states "
                              "its own types; use --to to name the output's type");
    return list_either(file, arena, options, members);
}

static bool list_legacy(Fp8File *file, Fp8Arena *arena, const Fp8ReadOptions *options) {
    return list_either(file, arena, options, NULL);
}

// A zip archive is first taken for an .npz, which hands it on.
const Fp8Container fp8_pytorch = {"pytorch", {NULL}, fp8_torch_is_legacy, list_legacy, NULL};
