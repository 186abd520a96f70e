/* What the kernel offers its two callers: Python, and the TensorFlow operation.
 *
 * A script tells the kernel what to do to one image. It is a row of floats that holds instruction
 * after instruction, each as its code, the number of its arguments, and those arguments.
 * `script.py` writes scripts, and says what each instruction means.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default")))
#endif

#define NO_MEMORY "There is not enough memory for images of this size."

enum { SCRIPT_VERSION = 5 }; /* raised with `script.VERSION` whenever an instruction changes */

/* clang-format off */
typedef enum {
    SKIP,
    MOVE, RESAMPLE,                                                /* geometry */
    FORK, JOIN,                                                    /* a sum of several results */
    TAKE, CANVAS, PLACE, SHOW,                                     /* pieces of several images */
    LINEAR, SATURATE, TURN_HUE, COLORFULNESS, GRAY, SHUFFLE,       /* each pixel by itself */
    POSTERIZE, SOLARIZE, LIFT, GAMMA, NOISE, ERASE, STROKES, MIX,
    CONTRAST, GRAY_CONTRAST, STANDARDIZE, STRETCH, EQUALIZE,       /* by the whole image */
    CLAHE, JPEG,
    SHARPEN, BLUR, STREAK, MEDIAN, SOBEL,                          /* by each pixel's neighbours */
    NUMBER_OF_CODES
} Code;
/* clang-format on */

/* INT32 and INT64 are for masks. Their bits travel in floats, so they may be moved but never
 * blended. */
typedef enum { UINT8, UINT16, INT16, FLOAT32, INT32, INT64 } Type;

/* Rows of pixels, each pixel with its channels side by side. */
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

/* A batch of `count` images, and a script of `length` floats for each. The scripts start `stride`
 * floats apart. `source` and `target` describe the first image, which the others follow. A
 * `stencil`, if there is one, has a byte for each pixel of the sources. */
typedef struct {
    const float *scripts;
    int64_t length, stride, count;
    Image source, target;
    View view;
    const uint8_t *stencil;
} Job;

EXPORTED int ka_script_version(void);

/* How many of the wider builds this processor can run: none, the one for AVX2, or that for AVX-512
 * too. Only the plain build may be asked. */
EXPORTED int ka_count_wider_builds(void);

/* Makes the job's images from number `first` up to `end`. Returns NULL, or a sentence that says
 * what went wrong. */
EXPORTED const char *ka_run(const Job *job, int64_t first, int64_t end);

/* One of a formula's inputs. Its values are spread evenly over the rows, so it may have one for
 * all, one for each clip, or one for each row. */
typedef struct {
    const int32_t *data;
    int64_t length;
} Column;

/* A formula for images gives their height, their width and their channels, and then a script. */
enum { SHAPE_CELLS = 3 };

/* How many results an encoded formula has for each row, or -1 if it is cut short. */
EXPORTED int64_t ka_count_results(const int32_t *encoded, int64_t length);

/* Writes those results, row after row. Returns NULL, or what went wrong. */
EXPORTED const char *ka_work_out(const int32_t *encoded, int64_t length, const Column *columns,
                                 int column_count, int64_t rows, float *results);

/* Works out the scripts of a job from a formula, and runs them from `source` to `target`. The
 * formula's inputs are the height, the width, 1 frame, the key and the seed. */
EXPORTED const char *ka_draw_and_run(const Job *job, const int32_t *encoded, int64_t length,
                                     void *source, void *target, int32_t key, int32_t seed);

/* Memory for results, aligned as TensorFlow and JAX want it. `ka_take` may return NULL. */
EXPORTED void *ka_take(size_t bytes);
EXPORTED void ka_give_back(void *data);

/* Makes the kernel an operation of TensorFlow. `address_of` gives the address of a function of its
 * C API by name, or NULL. */
EXPORTED const char *ka_register_with_tensorflow(void *(*address_of)(const char *name));
