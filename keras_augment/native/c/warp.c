/* Chooses a sampler for one image's moves, and fills strips with it. */
#include "warp.h"

#include <math.h>
#include <string.h>

#include "bilinear.h"
#include "border.h"

enum {
    SHORTEST_RUN = 16, /* of pixels that are copied sooner than gathered */
    CACHE_BYTES = 1 << 23,
    MOST_PASSED_OVER = 8, /* source pixels for each of the result's, when all rows are resized */
};

bool changes_nothing(const Geometry *geometry, int height, int width) {
    bool same = geometry->height == height && geometry->width == width;
    for (const Move *m = geometry->moves; m < geometry->moves + geometry->count; m++) {
        const Affine *a = affine_of(m);
        same &= a && keeps_axes_apart(m) && a->x_per_x == 1 && a->y_per_y == 1;
        same &= a && a->from_x == a->to_x && a->from_y == a->to_y;
        same &= m->height == height && m->width == width;
        same &= m->left == 0 && m->top == 0 && m->right == width - 1 && m->bottom == height - 1;
    }
    return same;
}

static int longer_side(const Geometry *g) { return larger(g->height, g->width); }

/* The length of each array: enough for a strip, or for a side. */
static size_t capacity(const Warp *warp) {
    return rounded_up(larger(longer_side(&warp->geometry), STRIP_PIXELS), RUN) + RUN;
}

static void use_shares_of(Warp *warp, int move) {
    warp->points.share_x = warp->shares + 2 * move * capacity(warp);
    warp->points.share_y = warp->points.share_x + capacity(warp);
}

/* Makes positions relative to the pixels at hand. Whatever a script says, they end up inside. */
static void into_view(float *restrict at, int count, int corner, int ratio, int side) {
    if (ratio > 1) {
        for (int i = 0; i < count; i++) at[i] = (at[i] + 0.5f) / ratio - 0.5f;
    }
    float last = ratio > 1 ? side - 1 : side;
    for (int i = 0; i < count; i++) at[i] = clip(at[i] - corner, 0, last);
}

/* Takes the points back through the moves from number `first` on. */
static void step_through(Warp *warp, int first, bool snap) {
    for (int move = warp->geometry.count - 1; move >= first; move--) {
        use_shares_of(warp, move);
        step_back(&warp->geometry.moves[move], &warp->points, snap);
    }
}

/* Whether the first move's window keeps all points on the source, which is a whole image. */
static bool ends_inside(const Warp *warp) {
    const Move *m = warp->geometry.moves;
    View view = warp->view;
    return warp->geometry.count && m->border != WRAP_AT_SOURCE && !view.top && !view.left &&
           view.ratio == 1 && m->left >= 0 && m->top >= 0 && m->right >= 0 && m->bottom >= 0 &&
           m->right < warp->source.width && m->bottom < warp->source.height;
}

static void walk_back(Warp *warp) {
    Points *points = &warp->points;
    step_through(warp, 0, warp->geometry.sampling == NEAREST);
    if (ends_inside(warp)) return;
    into_view(points->x, points->count, warp->view.left, warp->view.ratio, warp->source.width);
    into_view(points->y, points->count, warp->view.top, warp->view.ratio, warp->source.height);
}

static void start_on_diagonal(Points *points, int count) {
    float *restrict x = points->x, *restrict y = points->y;
    points->count = count;
    for (int i = 0; i < count; i++) x[i] = y[i] = i;
}

static void start_on_strip(Points *points, const Strip *strip) {
    points->count = pixels_in(strip);
    for (int row = 0, width = strip->width; row < strip->rows; row++) {
        float *restrict x = points->x + row * width, *restrict y = points->y + row * width;
        for (int i = 0; i < width; i++) {
            x[i] = i;
            y[i] = strip->top + row;
        }
    }
}

static bool are_pixels(const float *at, int count, int side) {
    int between = 0;
    for (int i = 0; i < count; i++) between |= at[i] != pixel_before(at[i], side);
    return !between;
}

/* The run that the middle of each row shows, if that makes up most of the row. */
static Run find_run(const float *x, int count, int side) {
    int start = count / 2, end = start + 1;
    if (count < SHORTEST_RUN || !are_pixels(x, count, side)) return (Run){0};
    float step = x[start + 1] < x[start] ? -1 : 1;
    while (end < count && x[end] == x[end - 1] + step) end++;
    while (start > 0 && x[start - 1] == x[start] - step) start--;
    int32_t leftmost = (int32_t)at_most(x[start], x[end - 1]);
    return end - start > count / 2 ? (Run){start, end, leftmost, step < 0} : (Run){0};
}

/* Unlike `into_view`, this leaves a filter's centres where they are, even outside the pixels. */
static Axis axis_in_view(float *centres, int count, Axis axis, float corner, float ratio) {
    for (int i = 0; i < count; i++) {
        centres[i] = (ratio > 1 ? (centres[i] + 0.5f) / ratio - 0.5f : centres[i]) - corner;
    }
    return (Axis){axis.first / ratio - corner, axis.last / ratio - corner, axis.step / ratio};
}

static bool prepare_filter(Warp *warp) {
    const Geometry *g = &warp->geometry;
    const Move *m = g->moves;
    Points *p = &warp->points;
    step_through(warp, 1, true);
    map_back(m, p);
    Axis down = {m->top, m->bottom, affine_of(m)->y_per_y};
    Axis across = {m->left, m->right, affine_of(m)->x_per_x};
    down = axis_in_view(p->y, g->height, down, warp->view.top, warp->view.ratio);
    across = axis_in_view(p->x, g->width, across, warp->view.left, warp->view.ratio);
    Resize *resize = &warp->resize;
    resize->limits = g->limits;
    warp->sampler = FILTER_GRID;
    return filter_taps(&resize->rows, &warp->row_taps, p->y, g->height, warp->source.height, down,
                       g->sampling, g->widens) &&
           filter_taps(&resize->columns, &warp->column_taps, p->x, g->width, warp->source.width,
                       across, g->sampling, g->widens) &&
           prepare_resize(resize, &warp->scratch, &warp->source);
}

/* How many pixels lie between the outermost positions, or infinity if taps cannot blend there. */
static float span_of(const float *at, int count, int side) {
    float least = at[0], most = at[0];
    for (int i = 0; i < count; i++) {
        least = at_most(at[i], least);
        most = at_least(at[i], most);
    }
    return side > 1 && most <= side - 1 ? most - least + 1 : INFINITY;
}

/* Sets the sampler of a grid, unless it is faster, or necessary, to blend each pixel by itself. */
static bool prepare_grid(Warp *warp) {
    const Geometry *g = &warp->geometry;
    const Points *p = &warp->points;
    const Image *source = &warp->source;
    walk_back(warp);
    if (g->sampling == NEAREST || (are_pixels(p->x, g->width, source->width) &&
                                   are_pixels(p->y, g->height, source->height))) {
        warp->sampler = PICK_GRID;
        warp->run = find_run(p->x, g->width, source->width);
        return reserve(&warp->scratch, source->channels * capacity(warp));
    }
    float read = span_of(p->x, g->width, source->width) * span_of(p->y, g->height, source->height);
    if (read > (float)MOST_PASSED_OVER * g->height * g->width) return true;
    Resize *resize = &warp->resize;
    resize->limits = (Range){-INFINITY, INFINITY};
    warp->sampler = FILTER_GRID;
    return bilinear_taps(&resize->rows, &warp->row_taps, p->y, g->height, source->height) &&
           bilinear_taps(&resize->columns, &warp->column_taps, p->x, g->width, source->width) &&
           prepare_resize(resize, &warp->scratch, source);
}

/* The processor does not foresee a slanted path, and would wait for each cache line in turn.
 * Floats mostly come from the sweep before, and so are in the cache. */
static void bring_into_cache(const Image *image) {
    const volatile char *bytes = image->data;
    for (size_t i = 0, end = bytes_in(image); i < end && end <= CACHE_BYTES; i += CACHE_LINE)
        (void)bytes[i];
}

/* Whether the moves together swap the axes, and paint no border. */
static bool is_turned_grid(const Geometry *geometry) {
    bool is_turned = false;
    for (const Move *m = geometry->moves; m < geometry->moves + geometry->count; m++) {
        const Affine *a = affine_of(m);
        bool swaps = !keeps_axes_apart(m);
        if (m->border == CONSTANT || (swaps && !(a && a->x_per_x == 0 && a->y_per_y == 0))) {
            return false;
        }
        is_turned ^= swaps;
    }
    return is_turned;
}

static bool choose_sampler(Warp *warp, const Geometry *geometry) {
    warp->geometry = *geometry;
    size_t length = capacity(warp);
    float *floats = reserve(&warp->arrays, (3 + 2 * (size_t)warp->geometry.count) * length);
    if (!floats) return false;
    warp->points.x = floats;
    warp->points.y = floats + length;
    warp->numbers = (int32_t *)(floats + 2 * length);
    warp->shares = floats + 3 * length;

    warp->sampler = geometry->sampling == NEAREST ? PICK_EACH : BLEND_EACH;
    /* With the axes apart, the points of the diagonal stand for all rows and all columns. */
    start_on_diagonal(&warp->points, longer_side(geometry));
    if (geometry->sampling >= TRIANGLE) return prepare_filter(warp);
    bool is_grid = true;
    for (int i = 0; i < geometry->count; i++) is_grid &= keeps_axes_apart(&geometry->moves[i]);
    if (is_grid && !prepare_grid(warp)) return false;
    if (warp->sampler == PICK_GRID || warp->sampler == FILTER_GRID) return true;
    if (geometry->sampling == NEAREST && is_turned_grid(geometry)) {
        warp->sampler = PICK_TURNED;
        walk_back(warp);
    }
    if (!is_grid && warp->source.type != FLOAT32) bring_into_cache(&warp->source);
    return reserve(&warp->scratch, floats_to_blend(length, warp->source.channels));
}

static bool are_ones(const float *shares, int count) {
    int others = 0;
    for (int i = 0; i < count; i++) others |= shares[i] != 1;
    return !others;
}

/* The move of a filter reads nothing outside its input. A grid's shares are all known by now. */
static bool may_show_border(Warp *warp) {
    const Geometry *g = &warp->geometry;
    const Points *p = &warp->points;
    for (int number = g->sampling >= TRIANGLE; number < g->count; number++) {
        if (g->moves[number].border != CONSTANT) continue;
        if (warp->sampler != PICK_GRID && warp->sampler != FILTER_GRID) return true;
        use_shares_of(warp, number);
        if (!are_ones(p->share_x, g->width) || !are_ones(p->share_y, g->height)) return true;
    }
    return false;
}

bool prepare_warp(Warp *warp, const Geometry *geometry) {
    if (!choose_sampler(warp, geometry)) return false;
    warp->shows_border = may_show_border(warp);
    return true;
}

static void gather_grid(Warp *warp, Strip *strip) {
    const float *restrict x = warp->points.x, *y = warp->points.y + strip->top;
    int height = warp->source.height, width = warp->source.width, count = strip->width;
    for (int row = 0; row < strip->rows; row++) {
        int32_t *restrict numbers = warp->numbers + row * count;
        int32_t first = pixel_before(y[row], height) * width;
        for (int i = 0; i < count; i++) numbers[i] = first + pixel_before(x[i], width);
    }
    fetch(strip, &warp->source, warp->numbers);
}

static void gather_turned(Warp *warp, Strip *strip) {
    const float *x = warp->points.x + strip->top, *restrict y = warp->points.y;
    int height = warp->source.height, width = warp->source.width, count = strip->width;
    for (int row = 0; row < strip->rows; row++) {
        int32_t *restrict numbers = warp->numbers + row * count;
        int32_t column = pixel_before(x[row], width);
        for (int i = 0; i < count; i++) numbers[i] = pixel_before(y[i], height) * width + column;
    }
    fetch(strip, &warp->source, warp->numbers);
}

/* The source's row that row `y` of the result shows. */
INLINE const char *row_for(const Warp *warp, int y) {
    int64_t row = pixel_before(warp->points.y[y], warp->source.height);
    return pixel_at(&warp->source, row * warp->source.width);
}

/* Copies the columns from `start` to `end` of one row, each by itself. */
INLINE void line_up_singly(char *out, const char *row, const Warp *warp, int start, int end,
                           size_t pixel_bytes) {
    for (int x = start; x < end; x++) {
        int place = warp->run.backwards ? warp->geometry.width - 1 - x : x;
        size_t column = warp->points.x[x];
        memcpy(out + place * pixel_bytes, row + column * pixel_bytes, pixel_bytes);
    }
}

/* Lines up a strip's pixels as the source stores them, and mirrored if the run is backwards. */
INLINE void line_up(char *out, const Warp *warp, const Strip *strip, size_t pixel_bytes) {
    Run run = warp->run;
    int width = warp->geometry.width, first = run.backwards ? width - run.end : run.start;
    size_t offset = run.leftmost * pixel_bytes, bytes = (run.end - run.start) * pixel_bytes;
    for (int y = strip->top; y < strip->top + strip->rows; y++, out += width * pixel_bytes) {
        int later = y + strip->rows; /* in the next strip */
        if (later < warp->geometry.height) prefetch(row_for(warp, later) + offset, bytes);
        const char *row = row_for(warp, y);
        memcpy(out + first * pixel_bytes, row + offset, bytes);
        line_up_singly(out, row, warp, 0, run.start, pixel_bytes);
        line_up_singly(out, row, warp, run.end, width, pixel_bytes);
    }
}

static void line_up_strip(char *out, const Warp *warp, const Strip *strip) {
    if (bytes_per_pixel(&warp->source) == 3) { /* a constant size spares each pixel a call */
        line_up(out, warp, strip, 3);
    } else {
        line_up(out, warp, strip, bytes_per_pixel(&warp->source));
    }
}

static void copy_grid(const Warp *warp, Strip *strip) {
    Image lined_up = warp->source;
    lined_up.data = warp->scratch.data;
    line_up_strip(lined_up.data, warp, strip);
    lined_up.channels = strip->channels; /* which is 1 if they stay side by side */
    load(strip, &lined_up, 0);
    if (warp->run.backwards) mirror(strip);
}

bool only_copies(const Warp *warp) {
    size_t pixel_bytes = bytes_per_pixel(&warp->source);
    bool can_mirror = pixel_bytes == 1 || pixel_bytes == 3;
    return warp->sampler == PICK_GRID && warp->run.end && !warp->shows_border &&
           (can_mirror || !warp->run.backwards);
}

void copy_warped(const Warp *warp, const Image *target) {
    for (Strip strip = {.width = target->width}; strip.top < target->height;) {
        strip.rows = smaller(rows_per_strip(strip.width), target->height - strip.top);
        char *out = pixel_at(target, first_in(&strip));
        line_up_strip(warp->run.backwards ? warp->scratch.data : out, warp, &strip);
        if (warp->run.backwards) {
            mirror_bytes(out, warp->scratch.data, &strip, bytes_per_pixel(target));
        }
        strip.top += strip.rows;
    }
}

const char *corner_of_crop(const Warp *warp) {
    Run run = warp->run;
    if (!only_copies(warp) || run.backwards || run.end - run.start < warp->geometry.width) {
        return NULL;
    }
    const float *y = warp->points.y;
    for (int row = 1; row < warp->geometry.height; row++) {
        if (y[row] != y[0] + row || y[row] >= warp->source.height) return NULL;
    }
    return row_for(warp, 0) + run.leftmost * bytes_per_pixel(&warp->source);
}

Window window_read(const Warp *warp) {
    if (warp->sampler != FILTER_GRID) return all_of(&warp->source);
    const Taps *rows = &warp->resize.rows, *columns = &warp->resize.columns;
    return (Window){rows->first, columns->first, rows->last + 1, columns->last + 1};
}

static void pick_each(Warp *warp, Strip *strip) {
    const float *restrict x = warp->points.x, *restrict y = warp->points.y;
    int32_t *restrict numbers = warp->numbers;
    int height = warp->source.height, width = warp->source.width;
    for (int i = 0, count = pixels_in(strip); i < count; i++) {
        numbers[i] = pixel_before(y[i], height) * width + pixel_before(x[i], width);
    }
    fetch(strip, &warp->source, numbers);
}

/* Later moves paint over earlier ones. */
static void cover_borders(Warp *warp, Strip *strip) {
    for (int number = warp->geometry.sampling >= TRIANGLE; number < warp->geometry.count;
         number++) {
        const Move *move = &warp->geometry.moves[number];
        if (move->border != CONSTANT) continue;
        use_shares_of(warp, number);
        cover_border(warp, strip, move);
    }
}

bool keeps_values(const Warp *warp) {
    return warp->sampler != FILTER_GRID && warp->sampler != BLEND_EACH && !warp->shows_border;
}

/* A wide border is painted sooner on planes, and only planes are mirrored. */
bool can_keep_channels_together(const Warp *warp) {
    if (warp->sampler != PICK_GRID) return warp->sampler == FILTER_GRID && !warp->shows_border;
    int width = warp->geometry.width, beside_run = width - (warp->run.end - warp->run.start);
    bool can_cover = warp->source.channels == 3 || !warp->shows_border;
    return can_cover && !warp->run.backwards && beside_run < width / 8;
}

void warp_strip(Warp *warp, Strip *strip) {
    if (warp->sampler == PICK_GRID && warp->run.end) {
        copy_grid(warp, strip);
    } else if (warp->sampler == PICK_GRID) {
        gather_grid(warp, strip);
    } else if (warp->sampler == PICK_TURNED) {
        gather_turned(warp, strip);
    } else if (warp->sampler == FILTER_GRID) {
        resize_strip(&warp->resize, strip, &warp->source);
    } else {
        start_on_strip(&warp->points, strip);
        walk_back(warp);
        if (warp->sampler == PICK_EACH) {
            pick_each(warp, strip);
        } else {
            bool may_wrap = warp->geometry.count && warp->geometry.moves->border == WRAP_AT_SOURCE;
            blend(strip, &warp->source, warp->points.x, warp->points.y, warp->scratch.data,
                  may_wrap);
        }
    }
    if (warp->shows_border) cover_borders(warp, strip);
}

void release_warp(Warp *warp) {
    Buffer all[] = {warp->arrays, warp->row_taps, warp->column_taps, warp->scratch};
    for (size_t i = 0; i < sizeof all / sizeof *all; i++) ka_give_back(all[i].data);
}
