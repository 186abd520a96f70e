/* Finds each object's box and paints its mask, from a map of regions. */
#include <string.h>

#include "regions.h"
#include "spans.h"

/* The slots that cover region r are `slots[starts[r]]` up to `slots[starts[r + 1]]`. */
typedef struct {
    int32_t regions;
    int64_t *starts;
    int32_t *slots;
} Owners;

static bool find_owners(Owners *owners, const int32_t *lists, int64_t slots, int64_t length) {
    int64_t listed = 0;
    *owners = (Owners){.regions = 1};
    for (int64_t i = 0; i < slots * length; i++) {
        listed += lists[i] > 0;
        if (lists[i] >= owners->regions && lists[i] < INT32_MAX) owners->regions = lists[i] + 1;
    }
    owners->starts = calloc(owners->regions + (size_t)2, sizeof *owners->starts);
    owners->slots = malloc((listed + 1) * sizeof *owners->slots);
    if (!owners->starts || !owners->slots) return false;
    /* Each count starts two places on, and filling in the slots brings it to its own. */
    for (int64_t i = 0; i < slots * length; i++) {
        if (lists[i] > 0 && lists[i] < owners->regions) owners->starts[lists[i] + (size_t)2]++;
    }
    for (int64_t r = 2; r <= owners->regions; r++) owners->starts[r + 1] += owners->starts[r];
    for (int64_t i = 0; i < slots * length; i++) {
        if (lists[i] <= 0 || lists[i] >= owners->regions) continue;
        owners->slots[owners->starts[lists[i] + 1]++] = i / length;
    }
    return true;
}

/* Does something for the pixels of a span, to one image's `results`. */
typedef void Visit(void *results, int32_t slot, Span span, const Image *map);

static void visit_row(const float *row, int y, const Image *map, const Owners *owners, Visit *visit,
                      void *results) {
    for (int x = 0, end; x < map->width; x = end) {
        end = end_of_run(row, x, map->width);
        if (!(row[x] >= 1 && row[x] < owners->regions)) continue;
        const int64_t *starts = owners->starts + (int64_t)row[x];
        for (int64_t i = starts[0]; i < starts[1]; i++) {
            visit(results, owners->slots[i], (Span){y, x, end}, map);
        }
    }
}

static const char *visit_spans(const Image *first, int64_t image, const Members *members,
                               Visit *visit, void *results) {
    const int32_t *lists = members->lists + image * members->slots * members->length;
    const float *row = (const float *)((const char *)first->data + image * bytes_in(first));
    int layers = first->channels;
    Owners owners;
    float *apart = malloc(first->width * sizeof *apart + 1);
    bool has_room = find_owners(&owners, lists, members->slots, members->length) && apart;
    for (int y = 0; has_room && y < first->height; y++, row += (size_t)first->width * layers) {
        for (int layer = 0; layer < layers; layer++) {
            for (size_t x = 0; layers > 1 && x < (size_t)first->width; x++) {
                apart[x] = row[x * layers + layer];
            }
            visit_row(layers > 1 ? apart : row, y, first, &owners, visit, results);
        }
    }
    free(apart);
    free(owners.starts);
    free(owners.slots);
    return has_room ? NULL : NO_MEMORY;
}

static void widen_box(void *boxes, int32_t slot, Span span, const Image *map) {
    float *box = (float *)boxes + MEASURES * (size_t)slot;
    box[0] = at_most(box[0], span.start), box[1] = at_most(box[1], span.line);
    box[2] = at_least(box[2], span.end), box[3] = at_least(box[3], span.line + 1);
    box[4] += span.end - span.start;
}

const char *ka_measure_objects(const Image *first, int64_t count, const Members *members,
                               float *boxes) {
    const char *error = NULL;
    float empty[MEASURES] = {first->width, first->height, 0, 0, 0};
    for (int64_t image = 0; image < count && !error; image++, boxes += MEASURES * members->slots) {
        for (int64_t slot = 0; slot < members->slots; slot++) {
            memcpy(boxes + MEASURES * slot, empty, sizeof empty);
        }
        error = visit_spans(first, image, members, widen_box, boxes);
    }
    return error;
}

static void paint_span(void *masks, int32_t slot, Span span, const Image *map) {
    size_t row = (size_t)slot * map->height + span.line;
    memset((uint8_t *)masks + row * map->width + span.start, 1, span.end - span.start);
}

const char *ka_paint_objects(const Image *first, int64_t count, const Members *members,
                             uint8_t *masks) {
    const char *error = NULL;
    size_t bytes = (size_t)members->slots * first->height * first->width;
    for (int64_t image = 0; image < count && !error; image++, masks += bytes) {
        memset(masks, 0, bytes);
        error = visit_spans(first, image, members, paint_span, masks);
    }
    return error;
}
