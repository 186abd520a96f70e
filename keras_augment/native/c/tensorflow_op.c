/* Runs the kernel inside TensorFlow graphs. `tensorflow_op.py` says how an operation gets here.
 *
 * It uses TensorFlow's stable C API, whose functions it looks up when it is registered. So the
 * build needs neither TensorFlow nor its headers.
 */
#include <stdbool.h>
#include <string.h>

#include "tensorflow_op.h"

typedef struct Builder Builder;
typedef struct Context Context;
typedef struct Status Status;
typedef struct Tensor Tensor;

enum { TF_COMPLEX128 = 18 };
enum { TF_INVALID_ARGUMENT = 3 };

#define API(F)                                                                                     \
    F(Builder *, NewKernelBuilder, const char *, const char *, void *(*)(void *),                  \
      void (*)(void *, Context *), void (*)(void *))                                               \
    F(void, KernelBuilder_TypeConstraint, Builder *, const char *, int, Status *)                  \
    F(void, KernelBuilder_Priority, Builder *, int32_t)                                            \
    F(void, RegisterKernelBuilder, const char *, Builder *, Status *)                              \
    F(int, NumInputs, Context *)                                                                   \
    F(int, NumOutputs, Context *)                                                                  \
    F(void, GetInput, Context *, int, Tensor **, Status *)                                         \
    F(int, ExpectedOutputDataType, Context *, int)                                                 \
    F(void, SetOutput, Context *, int, const Tensor *, Status *)                                   \
    F(void, OpKernelContext_Failure, Context *, Status *)                                          \
    F(Tensor *, NewTensor, int, const int64_t *, int, void *, size_t,                              \
      void (*)(void *, size_t, void *), void *)                                                    \
    F(void, DeleteTensor, Tensor *)                                                                \
    F(void *, TensorData, const Tensor *)                                                          \
    F(int, TensorType, const Tensor *)                                                             \
    F(int, NumDims, const Tensor *)                                                                \
    F(int64_t, Dim, const Tensor *, int)                                                           \
    F(Status *, NewStatus, void)                                                                   \
    F(void, SetStatus, Status *, int, const char *)                                                \
    F(int, GetCode, const Status *)                                                                \
    F(void, DeleteStatus, Status *)

#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
static struct {
    API(DECLARE)
} tf;

/* To follow scripts, the inputs after the header are the columns, and then a formula, a source, a
 * view and a stencil for each output. */
enum { FOLLOW_SCRIPTS, FIND_REGIONS, MEASURE_OBJECTS, PAINT_OBJECTS, TAKE_ROWS };

/* The length of the view of a table and of a batch. `Job` in `tensorflow_op.py` describes views. */
enum { ROWS = 0, BATCH = 3 };

/* Where one image lies in a vector that holds many. */
typedef struct {
    int64_t start, height, width, channels;
} Place;

static int type_of(int dtype) {
    static const int dtypes[] = {TF_UINT8, TF_UINT16, TF_INT16, TF_FLOAT, TF_INT32, TF_INT64};
    int type = INT64;
    while (type >= 0 && dtypes[type] != dtype) type--;
    return type;
}

static int64_t size_of(const Tensor *tensor) {
    int64_t size = 1;
    for (int axis = 0; axis < tf.NumDims(tensor); axis++) size *= tf.Dim(tensor, axis);
    return size;
}

Column array_of(Call *call, int input, int dtype, int rank, int64_t *shape) {
    Tensor *tensor = NULL;
    Column column = {NULL, -1};
    if (input < tf.NumInputs(call->context))
        tf.GetInput(call->context, input, &tensor, call->status);
    bool fits = tensor && tf.TensorType(tensor) == dtype && (!shape || tf.NumDims(tensor) == rank);
    if (fits) column = (Column){tf.TensorData(tensor), size_of(tensor)};
    for (int axis = 0; axis < rank; axis++) shape[axis] = fits ? tf.Dim(tensor, axis) : 0;
    tf.DeleteTensor(tensor);
    return column;
}

Column values_of(Call *call, int input, int dtype) { return array_of(call, input, dtype, 0, NULL); }

static void give_back(void *data, size_t bytes, void *unused) { ka_give_back(data); }

void set_output(Call *call, int output, const int64_t *shape, int rank, void *data, size_t bytes) {
    int dtype = tf.ExpectedOutputDataType(call->context, output);
    Tensor *result = tf.NewTensor(dtype, shape, rank, data, bytes, give_back, NULL);
    tf.SetOutput(call->context, output, result, call->status);
    tf.DeleteTensor(result);
}

/* Sets the job's source, view and count, and the places if the source is a vector. False if the
 * tensor and the view do not fit each other. */
static bool find_source(Job *job, const Place **places, const Tensor *pixels, Column view) {
    Image *source = &job->source;
    *source = (Image){tf.TensorData(pixels), .type = type_of(tf.TensorType(pixels))};
    if (source->type < 0 || view.length < BATCH) return false;
    if (view.length == BATCH && tf.NumDims(pixels) == 4) {
        const int64_t *at = (const int64_t *)view.data;
        job->view = (View){at[0], at[1], at[2]};
        job->count = tf.Dim(pixels, 0);
        source->height = tf.Dim(pixels, 1);
        source->width = tf.Dim(pixels, 2);
        source->channels = tf.Dim(pixels, 3);
        return true;
    }
    job->view = (View){0, 0, 1};
    job->count = view.length * sizeof(int64_t) / sizeof(Place);
    *places = (const Place *)view.data;
    for (const Place *at = *places; at < *places + job->count; at++) {
        double end = at->start + (double)at->height * at->width * at->channels;
        if (at->start < 0 || end > size_of(pixels)) return false;
    }
    return job->count > 0;
}

/* Each image is a batch of its own, since their sizes differ. */
static const char *run_at(const Place *places, const Job *job) {
    const char *error = NULL;
    for (int64_t number = 0; number < job->count && !error; number++) {
        Place at = places[number];
        Job one = *job;
        one.count = 1;
        one.scripts += number * job->stride;
        one.source =
            (Image){(char *)job->source.data + at.start * bytes_per_value(job->source.type),
                    at.height, at.width, at.channels, job->source.type};
        one.target.data = (char *)job->target.data + number * bytes_in(&job->target);
        error = ka_run(&one, 0, 1);
    }
    return error;
}

/* Each row of the table is the shape of a result, and its script. */
static const char *make_images(Call *call, int output, Job job, const Place *places,
                               const float *table, int64_t width) {
    int type = type_of(tf.ExpectedOutputDataType(call->context, output));
    if (type < 0 || width < SHAPE_CELLS) return MISMATCH;
    job.scripts = table + SHAPE_CELLS;
    job.length = width - SHAPE_CELLS;
    job.stride = width;
    Image *target = &job.target;
    *target = (Image){NULL, clip(table[0], 0, 1 << 24), clip(table[1], 0, 1 << 24),
                      clip(table[2], 0, 1 << 24), type};
    double bytes = (double)job.count * target->height * target->width * bytes_per_pixel(target);
    if (bytes > 0x1p52 || !(target->data = ka_take(bytes))) return NO_MEMORY;
    const char *error = places ? run_at(places, &job) : ka_run(&job, 0, job.count);
    if (error) {
        ka_give_back(target->data);
        return error;
    }
    int64_t shape[] = {1, job.count, target->height, target->width, target->channels};
    set_output(call, output, shape, 5, target->data, bytes);
    return NULL;
}

static const char *make_output(Call *call, int output, Column formula, const Tensor *source,
                               Column view, Column stencil) {
    Job job = {.count = size_of(source)};
    const Place *places = NULL;
    int64_t width = ka_count_results(formula.data, formula.length);
    if (width < 0 || (view.length != ROWS && !find_source(&job, &places, source, view)))
        return MISMATCH;
    if (stencil.length > 0 && stencil.length == job.count * job.source.height * job.source.width) {
        job.stencil = (const uint8_t *)stencil.data;
    }
    int64_t rows = job.count ? job.count : 1; /* an empty batch needs one for its result's shape */
    float *table = ka_take(rows * width * sizeof(float));
    if (!table) return NO_MEMORY;
    const char *error =
        ka_work_out(formula.data, formula.length, call->columns, call->column_count, rows, table);
    if (!error && view.length == ROWS) {
        set_output(call, output, (int64_t[]){1, job.count, width}, 3, table,
                   job.count * width * sizeof(float));
        return NULL;
    }
    if (!error) error = make_images(call, output, job, places, table, width);
    ka_give_back(table);
    return error;
}

/* The inputs are some bytes, the place at which each row starts in them, and the rows' length. */
static const char *take_rows(Call *call) {
    Column bytes = values_of(call, FIRST_INPUT, TF_UINT8);
    Column rows = values_of(call, FIRST_INPUT + 1, TF_INT64);
    Column given = values_of(call, FIRST_INPUT + 2, TF_INT64);
    if (bytes.length < 0 || rows.length < 0 || given.length != 1) return MISMATCH;
    const int64_t *starts = (const int64_t *)rows.data, length = *(const int64_t *)given.data;
    if (length < 1 || rows.length > INT64_MAX / length) return MISMATCH;
    for (int64_t row = 0; row < rows.length; row++)
        if (starts[row] < 0 || starts[row] > bytes.length - length) return MISMATCH;
    uint8_t *taken = ka_take(rows.length * length);
    if (!taken) return NO_MEMORY;
    for (int64_t row = 0; row < rows.length; row++)
        memcpy(taken + row * length, (const uint8_t *)bytes.data + starts[row], length);
    set_output(call, 0, (int64_t[]){1, rows.length, length}, 3, taken, rows.length * length);
    return NULL;
}

static const char *make_outputs(Call *call) {
    Column header = values_of(call, HEADER, TF_COMPLEX128);
    if (header.length != 3) return MISMATCH;
    const double *parts = (const double *)header.data; /* real and imaginary ones, in turn */
    bool has_columns = parts[2] >= 0 && parts[2] <= tf.NumInputs(call->context);
    if (parts[0] != SCRIPT_VERSION || !has_columns) return MISMATCH;
    if (parts[4] == TAKE_ROWS) return take_rows(call);
    if (parts[4] == FIND_REGIONS) return find_regions(call);
    if (parts[4] != FOLLOW_SCRIPTS) return draw_objects(call, parts[4] == PAINT_OBJECTS);
    call->column_count = (int)parts[2];
    call->columns = calloc(call->column_count + 1, sizeof(Column));
    if (!call->columns) return NO_MEMORY;
    int input = FIRST_INPUT;
    for (int i = 0; i < call->column_count; i++) {
        call->columns[i] = values_of(call, input++, TF_INT32);
        if (call->columns[i].length < 0) return MISMATCH;
    }
    const char *error = NULL;
    for (int output = 0; output < tf.NumOutputs(call->context) && !error; output++, input += 4) {
        Column formula = values_of(call, input, TF_INT32);
        Column view = values_of(call, input + 2, TF_INT64);
        Column stencil = values_of(call, input + 3, TF_UINT8);
        Tensor *source = NULL;
        tf.GetInput(call->context, input + 1, &source, call->status);
        if (source) error = make_output(call, output, formula, source, view, stencil);
        tf.DeleteTensor(source);
        if (tf.GetCode(call->status)) break;
    }
    return error;
}

static void compute(void *unused, Context *context) {
    Call call = {.context = context, .status = tf.NewStatus()};
    const char *error = make_outputs(&call);
    if (error) tf.SetStatus(call.status, TF_INVALID_ARGUMENT, error);
    if (tf.GetCode(call.status)) tf.OpKernelContext_Failure(context, call.status);
    tf.DeleteStatus(call.status);
    free(call.columns);
}

const char *ka_register_with_tensorflow(void *(*address_of)(const char *name)) {
#define LOOK_UP(result, name, ...)                                                                 \
    if (!(*(void **)&tf.name = address_of("TF_" #name))) return "it has no TF_" #name;
    API(LOOK_UP)

    Status *status = tf.NewStatus();
    Builder *builder = tf.NewKernelBuilder("MapDefun", "CPU", NULL, compute, NULL);
    tf.KernelBuilder_TypeConstraint(builder, "Targuments", TF_COMPLEX128, status);
    tf.KernelBuilder_Priority(builder, 1);
    if (!tf.GetCode(status)) tf.RegisterKernelBuilder("KerasAugment", builder, status);
    bool refused = tf.GetCode(status);
    tf.DeleteStatus(status);
    return refused ? "it refused the operation" : NULL;
}
