/* What the kernel offers its two callers: Python, and the TensorFlow operation.
 *
 * A script tells the kernel what to do to one image. It is a row of floats that holds instruction
 * after instruction, each as its code, the number of its arguments, and those arguments.
 * `script.py` writes scripts, and says what each instruction means.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define EXPORTED __attribute__((visibility("default")))

#define NO_MEMORY "There is not enough memory for images of this size."

enum { SCRIPT_VERSION = 2 }; /* raised with `script.VERSION` whenever an instruction changes */

typedef enum {
    SKIP,
    MOVE,
    RESAMPLE,
    LINEAR,
    CONTRAST,
    GRAY_CONTRAST,
    STANDARDIZE,
    STRETCH,
    EQUALIZE,
    SATURATE,
    TURN_HUE,
    COLORFULNESS,
    GRAY,
    POSTERIZE,
    SOLARIZE,
    SHARPEN,
    ERASE,
    NUMBER_OF_CODES
} Code;

/* INT32 is for masks. Their bits travel in floats, so they may be moved but never blended. */
typedef enum { UINT8, FLOAT32, INT32 } Type;

/* Rows of pixels, each pixel with its one or three channels side by side. */
typedef struct {
    void *data;
    int32_t height, width, channels;
    int32_t type;
} Image;

/* Which part of a larger image a source holds: the one from (top, left) on, once that image has
 * been shrunk `ratio` times. A whole image has the view {0, 0, 1}. */
typedef struct {
    int32_t top, left, ratio;
} View;

EXPORTED int ka_script_version(void);

/* Runs `count` scripts of `length` floats, which start `stride` floats apart. Each goes from its
 * own image to its own image, and `source` and `target` describe the first of those. Returns NULL,
 * or a sentence that says what went wrong. */
EXPORTED const char *ka_run(const float *scripts, int64_t length, int64_t stride, int64_t count,
                            const Image *source, const View *view, const Image *target);

/* One of a formula's inputs. Its values are spread evenly over the rows, so it may have one for
 * all, one for each clip, or one for each row. */
typedef struct {
    const int32_t *data;
    int64_t length;
} Column;

/* How many results an encoded formula has for each row, or -1 if it is cut short. */
EXPORTED int64_t ka_count_results(const int32_t *encoded, int64_t length);

/* Writes those results, row after row. Returns NULL, or what went wrong. */
EXPORTED const char *ka_work_out(const int32_t *encoded, int64_t length, const Column *columns,
                                 int column_count, int64_t rows, float *results);

/* Memory for results, aligned as TensorFlow and JAX want it. `ka_take` may return NULL. */
EXPORTED void *ka_take(size_t bytes);
EXPORTED void ka_give_back(void *data);

/* Makes the kernel an operation of the TensorFlow whose framework library is loaded from `path`. */
EXPORTED const char *ka_register_with_tensorflow(const char *path);
