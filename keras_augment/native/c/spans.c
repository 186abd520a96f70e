/* COCO's masks go down the columns, so both forms are drawn as columns and then turned.
 *
 * A polygon has to cover just the pixels that pycocotools gives it, since evaluations use those.
 * It follows each edge in fifths of a pixel, and notes where that passes the middle of a column.
 */
#include "spans.h"

#include <string.h>

enum { FIFTHS = 5, MIDDLE = 2, FARTHEST = 1 << 28 };

void *add_to(List *list, size_t item_bytes) {
    if (list->count == list->room) {
        size_t room = 2 * list->room + 256;
        void *larger = realloc(list->items, room * item_bytes);
        list->failed |= !larger;
        if (!larger) return NULL;
        list->items = larger;
        list->room = room;
    }
    return (char *)list->items + list->count++ * item_bytes;
}

static void add_span(List *spans, Span span) {
    Span *added = add_to(spans, sizeof span);
    if (added) *added = span;
}

/* The pixels from number `start` up to `end`, counted down the columns. */
static void add_run(Sheet *sheet, int64_t start, int64_t end) {
    for (int64_t x = start / sheet->height, top = x * sheet->height; start < end; x++) {
        int64_t bottom = top + sheet->height, stop = end < bottom ? end : bottom;
        add_span(&sheet->columns, (Span){x, start - top, stop - top});
        start = top = bottom;
    }
}

/* `marked` in data/codecs/runs.py says how the text holds the lengths. */
bool draw_runs(Sheet *sheet, const uint8_t *text, int64_t length) {
    int64_t area = (int64_t)sheet->height * sheet->width, done = 0, earlier[2] = {0, 0};
    for (int64_t at = 0, number = 0; at < length; number++) {
        int64_t run = 0, unit = 1, code;
        do {
            if (at == length || unit > area * 64) return false;
            code = text[at++] - '0';
            if (code < 0 || code > 63) return false;
            run += (code < 32 && code >= 16 ? code - 32 : code % 32) * unit;
            unit *= 32;
        } while (code >= 32);
        run += number > 2 ? earlier[number % 2] : 0;
        if (run < 0 || run > area - done) return false;
        if (number % 2) add_run(sheet, done, done + run);
        done += earlier[number % 2] = run;
    }
    return !length || done == area;
}

/* Notes the pixel at which a step from one fine point to the next enters or leaves the polygon. */
static void note_step(Sheet *sheet, int x, int y, int next_x, int next_y) {
    int left = smaller(x, next_x), above = smaller(y, next_y);
    if (x == next_x || left % FIFTHS != MIDDLE || left / FIFTHS >= sheet->width) return;
    int row = smaller(larger(above + MIDDLE, 0) / FIFTHS, sheet->height);
    int64_t *crossing = add_to(&sheet->crossings, sizeof *crossing);
    if (crossing) *crossing = (int64_t)(left / FIFTHS) * sheet->height + row;
}

static void follow_edge(Sheet *sheet, const int32_t *one, const int32_t *other) {
    int along = abs(other[0] - one[0]) < abs(other[1] - one[1]), beside = !along;
    const int32_t *from = one[along] < other[along] ? one : other, *to = from == one ? other : one;
    int steps = to[along] - from[along], before[2], now[2];
    double slope = steps ? (double)(to[beside] - from[beside]) / steps : 0;
    for (int step = 0; step <= steps; step++) {
        now[along] = from[along] + step;
        now[beside] = (int)(from[beside] + slope * step + 0.5);
        if (step) note_step(sheet, before[0], before[1], now[0], now[1]);
        memcpy(before, now, sizeof now);
    }
}

static int by_size(const void *first, const void *second) {
    int64_t a = *(const int64_t *)first, b = *(const int64_t *)second;
    return (a > b) - (a < b);
}

bool draw_polygon(Sheet *sheet, const int32_t *points, int64_t count) {
    for (int64_t i = 0; i < 2 * count; i++) {
        if (points[i] < -FARTHEST || points[i] > FARTHEST) return false;
    }
    sheet->crossings.count = 0;
    for (int64_t i = 0; i < count; i++) {
        follow_edge(sheet, points + 2 * i, points + 2 * ((i + 1) % count));
    }
    int64_t *crossings = sheet->crossings.items;
    if (crossings) qsort(crossings, sheet->crossings.count, sizeof *crossings, by_size);
    for (size_t i = 1; i < sheet->crossings.count; i += 2) {
        add_run(sheet, crossings[i - 1], crossings[i]);
    }
    return true;
}

/* Adds a row's changes of depth to the depths of the row above it. */
static void add_row(int32_t *restrict changes, const int32_t *restrict above, int count) {
    for (int x = 0; x < count; x++) changes[x] += above[x];
}

bool turn_into_rows(Sheet *sheet) {
    const Span *first = sheet->columns.items, *end = first + sheet->columns.count;
    int left = sheet->width, right = 0, top = sheet->height, bottom = 0;
    sheet->rows.count = sheet->columns.count = 0;
    for (const Span *s = first; s < end; s++) {
        left = smaller(left, s->line), right = larger(right, s->line + 1);
        top = smaller(top, s->start), bottom = larger(bottom, s->end);
    }
    if (sheet->columns.failed || sheet->crossings.failed) return false;
    if (first == end) return true;

    /* An object's polygons may overlap, so each pixel counts how many of them cover it. */
    size_t width = right - left, values = width * (bottom - top + 1);
    int32_t *depths = reserve(&sheet->depths, values);
    if (!depths) return false;
    memset(depths, 0, values * sizeof *depths);
    for (const Span *s = first; s < end; s++) {
        depths[(s->start - top) * width + s->line - left]++;
        depths[(s->end - top) * width + s->line - left]--;
    }
    for (int y = top; y < bottom; y++, depths += width) {
        for (int x = 0, stop; x < (int)width; x = stop) {
            stop = end_of_run(depths, x, width);
            if (!depths[x]) continue;
            add_span(&sheet->rows, (Span){y, left + x, left + stop});
        }
        add_row(depths + width, depths, width);
    }
    return !sheet->rows.failed;
}

void release_sheet(Sheet *sheet) {
    free(sheet->columns.items);
    free(sheet->rows.items);
    free(sheet->crossings.items);
    ka_give_back(sheet->depths.data);
}
