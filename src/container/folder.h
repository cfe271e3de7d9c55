// Sorts a model folder's files into weights, files to copy, and files to leave out.
#pragma once

#include "container/model.h"

// `index_name` is the index that the user named, or NULL.
bool fp8_folder_read(Fp8Model *model, const char *index_name);
