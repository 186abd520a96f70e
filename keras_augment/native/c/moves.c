/* Takes points back through one move. */
#include "moves.h"

#include <math.h>
#include <string.h>

enum { MOST_SPLINE_POINTS = 19 };

/* Along each side of a spline's grid, whose numbers are two for each point. */
static int points_along(const Move *move) { return (int)sqrtf(move->numbers.count / 2); }

bool read_move(Move *move, Values arguments) {
    int64_t floats = offsetof(Move, fill) / sizeof(float);
    if (arguments.count < floats) return false;
    memcpy(move, arguments.at, floats * sizeof(float));
    move->numbers = (Values){arguments.at + floats, arguments.count - floats};
    move->fill = take_list(&move->numbers);
    int64_t count = move->numbers.count, side = points_along(move);
    bool is_grid = count == 2 * side * side && side > 3 && side <= MOST_SPLINE_POINTS;
    return move->fill.count &&
           ((move->map == AFFINE && count == 8) || (move->map == PROJECTIVE && count == 9) ||
            (move->map == SPLINE && is_grid) || (move->map == PIECEWISE && count % 6 == 0) ||
            (move->map == RADIAL && count == 4));
}

bool keeps_axes_apart(const Move *move) {
    const Affine *m = affine_of(move);
    return m ? m->x_per_y == 0 && m->y_per_x == 0 : move->map == PIECEWISE;
}

static void map_affine(float *restrict x, float *restrict y, int count, Affine m) {
    for (int i = 0; i < count; i++) {
        float across = x[i] - m.from_x, down = y[i] - m.from_y;
        x[i] = m.x_per_x * across + m.x_per_y * down + m.to_x;
        y[i] = m.y_per_x * across + m.y_per_y * down + m.to_y;
    }
}

static void map_projective(float *restrict x, float *restrict y, int count,
                           const float *restrict m) {
    for (int i = 0; i < count; i++) {
        float u = x[i], v = y[i], nearness = 1 / at_least(m[6] * u + m[7] * v + m[8], 1e-3f);
        x[i] = (m[0] * u + m[1] * v + m[2]) * nearness;
        y[i] = (m[3] * u + m[4] * v + m[5]) * nearness;
    }
}

/* The weights of a run of points for each line of the grid that any of them is near. */
typedef struct {
    int first, end;
    float of_line[MOST_SPLINE_POINTS][RUN];
} Weights;

INLINE void weigh(Weights *weights, const float *at, float side, int lines) {
    float place[RUN];
    int lowest = lines, highest = 0;
    for (int i = 0; i < RUN; i++) {
        place[i] = clip((at[i] + 0.5f) / side, 0, 1) * (lines - 3) + 1;
        lowest = smaller((int)place[i], lowest);
        highest = larger((int)place[i], highest);
    }
    weights->first = lowest - 1;
    weights->end = smaller(highest + 3, lines);
    for (int line = weights->first; line < weights->end; line++) {
#pragma omp simd
        for (int i = 0; i < RUN; i++) {
            float distance = fabsf(place[i] - line);
            float outer = at_least(2 - distance, 0), inner = at_least(1 - distance, 0);
            weights->of_line[line][i] = outer * outer * outer - 4 * inner * inner * inner;
        }
    }
}

/* Adds up the shifts of the grid's points in one row, or in a blend of its rows. */
INLINE void add_shifts(float *restrict sum, const float *shifts, const Weights *across) {
    for (int i = 0; i < RUN; i++) sum[i] = 0;
    for (int line = across->first; line < across->end; line++) {
        for (int i = 0; i < RUN; i++) sum[i] += shifts[line] * across->of_line[line][i];
    }
}

/* For a run of points that lie anywhere. */
INLINE void shift_slanted(float moved[2][RUN], const float *grids, int lines, const Weights *across,
                          const Weights *down) {
    for (int axis = 0; axis < 2; axis++) {
        for (int i = 0; i < RUN; i++) moved[axis][i] = 0;
        for (int row = down->first; row < down->end; row++) {
            float sum[RUN];
            add_shifts(sum, grids + (axis * lines + row) * lines, across);
            for (int i = 0; i < RUN; i++) moved[axis][i] += sum[i] * down->of_line[row][i];
        }
    }
}

/* Blends the rows of both grids for the first point of a run. */
INLINE void blend_rows(float blended[2][MOST_SPLINE_POINTS], const float *grids, int lines,
                       const Weights *down) {
    memset(blended, 0, 2 * sizeof *blended);
    for (int axis = 0; axis < 2; axis++) {
        for (int row = down->first; row < down->end; row++) {
            const float *shifts = grids + (axis * lines + row) * lines;
            for (int k = 0; k < lines; k++) blended[axis][k] += shifts[k] * down->of_line[row][0];
        }
    }
}

/* Neighbouring points lie in the same cell or two, so a run of them needs no look-up for each.
 * Unless a later move has turned them, most runs also lie along one row, which saves most of the
 * work. */
static void map_spline(const Move *move, Points *points) {
    int lines = points_along(move);
    float blended_y = NAN, blended[2][MOST_SPLINE_POINTS];
    float scale_x = move->width / 36, scale_y = move->height / 36; /* for two weights' sixths */
    for (int first = 0; first < points->count; first += RUN) {
        float *restrict x = points->x + first, *restrict y = points->y + first, moved[2][RUN];
        for (int i = points->count - first; i < RUN; i++) x[i] = y[i] = 0;
        int is_slanted = 0;
        for (int i = 0; i < RUN; i++) is_slanted |= y[i] != y[0];
        Weights across, down;
        weigh(&across, x, move->width, lines);
        if (is_slanted || y[0] != blended_y) {
            weigh(&down, y, move->height, lines);
            if (is_slanted) shift_slanted(moved, move->numbers.at, lines, &across, &down);
            if (!is_slanted) blend_rows(blended, move->numbers.at, lines, &down);
            if (!is_slanted) blended_y = y[0];
        }
        for (int axis = 0; !is_slanted && axis < 2; axis++) {
            add_shifts(moved[axis], blended[axis], &across);
        }
        for (int i = 0; i < RUN; i++) {
            x[i] += moved[0][i] * scale_x;
            y[i] += moved[1][i] * scale_y;
        }
    }
}

/* Each piece is a start, a length and a growth. */
static void map_pieces(float *restrict at, int count, const float *pieces, int64_t n) {
    for (int first = 0; first < count; first += RUN) {
        float moved[RUN];
        int length = smaller(count - first, RUN);
        memcpy(moved, at + first, length * sizeof(float));
        for (const float *piece = pieces; piece < pieces + n; piece += 3) {
            for (int i = 0; i < length; i++) {
                moved[i] += clip((at[first + i] - piece[0]) / piece[1], 0, 1) * piece[2];
            }
        }
        memcpy(at + first, moved, length * sizeof(float));
    }
}

static void map_radial(float *restrict x, float *restrict y, int count,
                       const float *restrict numbers) {
    float centre_x = numbers[0], centre_y = numbers[1], per_area = numbers[2], shift = numbers[3];
    for (int i = 0; i < count; i++) {
        float across = x[i] - centre_x, down = y[i] - centre_y;
        float growth = shift * at_most((across * across + down * down) * per_area, 1);
        x[i] += across * growth;
        y[i] += down * growth;
    }
}

void map_back(const Move *move, Points *p) {
    const float *numbers = move->numbers.at;
    int64_t half = move->numbers.count / 2;
    switch ((Map)move->map) {
    case AFFINE: map_affine(p->x, p->y, p->count, *affine_of(move)); break;
    case PROJECTIVE: map_projective(p->x, p->y, p->count, numbers); break;
    case SPLINE: map_spline(move, p); break;
    case RADIAL: map_radial(p->x, p->y, p->count, numbers); break;
    case PIECEWISE:
        map_pieces(p->x, p->count, numbers, half);
        map_pieces(p->y, p->count, numbers + half, half);
    }
}

/* Brings positions along one axis into the image, and into its window from `first` to `last`. */
static void confine(float *restrict at, float *restrict share, int count, bool snap, float border,
                    float side, float first, float last) {
    if (snap) {
        for (int i = 0; i < count; i++) at[i] = floorf(at[i] + 0.5f);
    }
    if (border == CONSTANT) {
        for (int i = 0; i < count; i++) {
            share[i] = clip(at_most(at[i] + 1, side - at[i]), 0, 1);
            at[i] = clip(at[i], first, last);
        }
        return;
    }
    if (border == REFLECT) {
        float period = at_least(2 * side - 2, 1);
        for (int i = 0; i < count; i++) {
            at[i] = fabsf(at[i] - period * floorf(at[i] / period + 0.5f));
        }
    } else if (border != EDGE) {
        for (int i = 0; i < count; i++) at[i] -= side * floorf((at[i] + 0.5f) / side);
    }
    if (border == WRAP_AT_SOURCE) { /* where the sampler can blend the last pixel with the first */
        for (int i = 0; i < count; i++) at[i] += at[i] < 0 ? side : 0;
        last = side;
    }
    for (int i = 0; i < count; i++) at[i] = clip(at[i], first, last);
}

void step_back(const Move *m, Points *points, bool snap) {
    map_back(m, points);
    int count = points->count;
    confine(points->x, points->share_x, count, snap, m->border, m->width, m->left, m->right);
    confine(points->y, points->share_y, count, snap, m->border, m->height, m->top, m->bottom);
}
