// What editors, browsers and other systems do to a model's small files, and loaders trip over.
#pragma once

#include "container/model.h"

// The name that loaders look for, if `name` differs from it only in case and the folder has no file
// of that name; else the last part of `name` as it is. NULL if memory ran out.
const char *fp8_saved_name_meant(const Fp8Model *model, const char *name);

// Notes a file that loaders will not find under its name.
bool fp8_saved_check_name(Fp8Model *model, const char *name);

// For a document that is written anew: drops a byte order mark, with a finding.
bool fp8_saved_drop_bom(Fp8Document *document, Fp8Model *model);

// For a file that is copied. `head` is its first bytes.
bool fp8_saved_check_bom(Fp8Model *model, const Fp8File *file, const char *head);
