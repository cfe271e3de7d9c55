// Sorts a model folder's files into weights, files to copy, and files to leave out.
#ifndef FP8_CONTAINER_FOLDER_H
#define FP8_CONTAINER_FOLDER_H

#include "container/model.h"

// `index_name` is the index that the user named, or NULL.
bool fp8_folder_read(Fp8Model *model, const char *index_name);

#endif
