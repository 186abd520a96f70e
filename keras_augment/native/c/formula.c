/* Works out a formula, which `formula.py` has noted down from the layers' draws. */
#include <math.h>

#include "pixels.h"

/* clang-format off */
typedef enum {
    CONSTANT, INPUT, ROW, LOOK_UP, WHERE, TO_FLOAT, TO_INT,
    INT_ADD, INT_SUBTRACT, INT_MULTIPLY, INT_LESS, INT_EQUAL, INT_FLOOR_DIVIDE,
    INT_BITWISE_AND, INT_BITWISE_OR, INT_BITWISE_XOR, INT_RIGHT_SHIFT,
    ADD, SUBTRACT, MULTIPLY, LESS, EQUAL, DIVIDE, FLOOR, RINT, SQRT, COS, SIN, EXP, LOG,
} Operation;
/* clang-format on */

typedef struct {
    int32_t operation, a, b, c;
} Step;

static const char *const CUT_SHORT = "The kernel got a formula that is cut short.";

enum { LANES = 16 }; /* images that are worked out side by side */

typedef union {
    float f[LANES];
    int32_t i[LANES];
    uint32_t u[LANES]; /* for the hash, whose overflows must wrap */
} Lanes;

typedef struct {
    const Step *steps;
    const int32_t *results, *tables;
    int64_t step_count, result_count, table_length;
    const Column *columns;
    int column_count;
    int64_t rows;
} Formula;

static int32_t input(const Formula *formula, int32_t column, int64_t row) {
    if (column < 0 || column >= formula->column_count || !formula->columns[column].length) return 0;
    Column values = formula->columns[column];
    return values.data[values.length > 1 ? row * values.length / formula->rows : 0];
}

static int32_t table_entry(const Formula *formula, Step step, int32_t index) {
    int64_t place = (int64_t)step.b + index;
    return place >= 0 && place < formula->table_length ? formula->tables[place] : 0;
}

INLINE int32_t floor_divide(int32_t a, int32_t b) { return b > 0 ? a / b - (a % b < 0) : 0; }

INLINE int32_t to_int(float value) { return (int32_t)clip(value, -0x1p31f, 0x1.fffffep30f); }

/* Zeros for an operand that is not an earlier step's number, such as a constant's bits. */
INLINE const Lanes *earlier(const Lanes *values, int32_t number, int64_t now) {
    static const Lanes zeros;
    return number >= 0 && number < now ? &values[number] : &zeros;
}

#define EACH(statement)                                                                            \
    for (int n = 0; n < LANES; n++) statement;                                                     \
    break

/* What is not vectorized is worked out only for the lanes in use. */
#define EACH_USED(field, value) EACH(out->field[n] = n < used ? (value) : 0)

static void work_out(const Formula *formula, Lanes *values, int64_t row, int used) {
    for (int64_t now = 0; now < formula->step_count; now++) {
        Step step = formula->steps[now];
        Lanes *restrict out = &values[now];
        const Lanes *a = earlier(values, step.a, now), *b = earlier(values, step.b, now);
        const Lanes *c = earlier(values, step.c, now);
        switch (step.operation) {
        default: EACH(out->i[n] = step.a); /* CONSTANT */
        case INPUT: EACH_USED(i, input(formula, step.a, row + n));
        case ROW: EACH(out->u[n] = row + n);
        case LOOK_UP: EACH_USED(i, table_entry(formula, step, a->i[n]));
        case WHERE: EACH(out->i[n] = (a->i[n] ? b : c)->i[n]);
        case TO_FLOAT: EACH(out->f[n] = a->i[n]);
        case TO_INT: EACH(out->i[n] = to_int(a->f[n]));
        case INT_ADD: EACH(out->u[n] = a->u[n] + b->u[n]);
        case INT_SUBTRACT: EACH(out->u[n] = a->u[n] - b->u[n]);
        case INT_MULTIPLY: EACH(out->u[n] = a->u[n] * b->u[n]);
        case INT_LESS: EACH(out->i[n] = a->i[n] < b->i[n]);
        case INT_EQUAL: EACH(out->i[n] = a->i[n] == b->i[n]);
        case INT_FLOOR_DIVIDE: EACH_USED(i, floor_divide(a->i[n], b->i[n]));
        case INT_BITWISE_AND: EACH(out->i[n] = a->i[n] & b->i[n]);
        case INT_BITWISE_OR: EACH(out->i[n] = a->i[n] | b->i[n]);
        case INT_BITWISE_XOR: EACH(out->i[n] = a->i[n] ^ b->i[n]);
        case INT_RIGHT_SHIFT: EACH(out->i[n] = a->i[n] >> (b->i[n] & 31));
        case ADD: EACH(out->f[n] = a->f[n] + b->f[n]);
        case SUBTRACT: EACH(out->f[n] = a->f[n] - b->f[n]);
        case MULTIPLY: EACH(out->f[n] = a->f[n] * b->f[n]);
        case LESS: EACH(out->i[n] = a->f[n] < b->f[n]);
        case EQUAL: EACH(out->i[n] = a->f[n] == b->f[n]);
        case DIVIDE: EACH(out->f[n] = a->f[n] / b->f[n]);
        case FLOOR: EACH(out->f[n] = floorf(a->f[n]));
        case RINT: EACH(out->f[n] = rintf(a->f[n]));
        case SQRT: EACH(out->f[n] = sqrtf(a->f[n]));
        case COS: EACH_USED(f, cos(a->f[n]));
        case SIN: EACH_USED(f, sin(a->f[n]));
        case EXP: EACH_USED(f, exp(a->f[n]));
        case LOG: EACH_USED(f, log(a->f[n]));
        }
    }
}

int64_t ka_count_results(const int32_t *encoded, int64_t length) {
    bool fits = length >= 2 && encoded[0] >= 0 && encoded[1] >= 0 &&
                2 + 4 * (int64_t)encoded[0] + encoded[1] <= length;
    return fits ? encoded[1] : -1;
}

const char *ka_work_out(const int32_t *encoded, int64_t length, const Column *columns,
                        int column_count, int64_t rows, float *results) {
    if (ka_count_results(encoded, length) < 0) return CUT_SHORT;
    const int32_t *wanted = encoded + 2 + 4 * (int64_t)encoded[0], *tables = wanted + encoded[1];
    Formula formula = {(const Step *)(encoded + 2), wanted,  tables,       encoded[0], encoded[1],
                       encoded + length - tables,   columns, column_count, rows};
    Lanes *values = ka_take(formula.step_count * sizeof(Lanes));
    if (!values) return NO_MEMORY;
    for (int64_t row = 0; row < rows; row += LANES) {
        int used = rows - row < LANES ? rows - row : LANES;
        work_out(&formula, values, row, used);
        for (int64_t r = 0; r < formula.result_count; r++) {
            const Lanes *result = earlier(values, wanted[r], formula.step_count);
            for (int n = 0; n < used; n++)
                results[(row + n) * formula.result_count + r] = result->f[n];
        }
    }
    ka_give_back(values);
    return NULL;
}

const char *ka_draw_and_run(const Job *job, const int32_t *encoded, int64_t length, void *source,
                            void *target, int32_t key, int32_t seed) {
    int32_t inputs[] = {job->source.height, job->source.width, 1, key, seed};
    Column columns[5];
    for (int i = 0; i < 5; i++) columns[i] = (Column){&inputs[i], 1};
    int64_t width = ka_count_results(encoded, length);
    if (width < SHAPE_CELLS) return CUT_SHORT;
    float *table = ka_take(job->count * width * sizeof(float));
    if (!table) return NO_MEMORY;
    Job own = {table + SHAPE_CELLS, width - SHAPE_CELLS, width,     job->count,
               job->source,         job->target,         job->view, NULL};
    own.source.data = source;
    own.target.data = target;
    const char *error = ka_work_out(encoded, length, columns, 5, own.count, table);
    if (!error) error = ka_run(&own, 0, own.count);
    ka_give_back(table);
    return error;
}
