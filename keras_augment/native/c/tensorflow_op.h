/* What the tasks of the TensorFlow operation share. */
#pragma once

#include "pixels.h"

enum { TF_FLOAT = 1, TF_INT32 = 3, TF_UINT8 = 4, TF_INT16 = 5, TF_INT64 = 9, TF_UINT16 = 17 };

/* The header holds the version, the number of columns and the task. Each output has a first axis of
 * length 1. */
enum { HEADER, FIRST_INPUT };

#define MISMATCH                                                                                   \
    "This dataset was made with another version of keras_augment. Use the same one in every "      \
    "process, or set KERAS_AUGMENT_NATIVE=0 where the dataset is made."

/* What all the outputs of one call share. */
typedef struct {
    struct Context *context;
    struct Status *status;
    Column *columns;
    int column_count;
} Call;

/* An input's values. Their length is -1 if its dtype is another, or its rank. The operation keeps
 * its inputs while it runs. */
Column values_of(Call *call, int input, int dtype);
Column array_of(Call *call, int input, int dtype, int rank, int64_t *shape);

/* The output takes over `data`, which is from `ka_take`. */
void set_output(Call *call, int output, const int64_t *shape, int rank, void *data, size_t bytes);

/* tensorflow_regions.c: these return NULL, or what went wrong. */
const char *find_regions(Call *call);
const char *draw_objects(Call *call, bool as_masks);
