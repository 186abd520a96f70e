/* Cuts images into regions by their objects' outlines. */
#include "regions.h"

#include <string.h>

#include "spans.h"

static const char *const UNSOUND = "An instance mask does not fit its image.";
static const char *const TOO_MANY =
    "The instance masks of an image overlap in over a million ways. Cut it into smaller images.";

enum { MOST_REGIONS = 1 << 20 }; /* so that a float holds their numbers, after mixing too */

/* The objects that cover a region are a chain of these. Regions that were once one share its end.
 */
typedef struct {
    int64_t slot, earlier; /* the link before it, or -1 */
} Link;

typedef struct {
    int64_t area, last_link;
    int64_t hit;    /* of its pixels, by the object at hand */
    int32_t number; /* that those pixels get */
} Region;

typedef struct {
    Sheet sheet;
    float *map;
    List links, regions; /* of all images so far */
    List touched;        /* the numbers of the regions that the object at hand has hit */
    size_t first;        /* the image's own region 0, which no object covers */
} Survey;

static Region *region(const Survey *survey, int32_t number) {
    return (Region *)survey->regions.items + survey->first + number;
}

static bool add_region(Survey *survey, int64_t area, int64_t last_link) {
    Region *added = add_to(&survey->regions, sizeof *added);
    if (added) *added = (Region){.area = area, .last_link = last_link};
    return added;
}

/* Either counts the object's pixels in each region, or gives them their new numbers. */
static void visit_pixels(Survey *survey, bool renumbers) {
    const Span *spans = survey->sheet.rows.items;
    for (const Span *span = spans; span < spans + survey->sheet.rows.count; span++) {
        float *row = survey->map + (size_t)span->line * survey->sheet.width;
        for (int x = span->start, end; x < span->end; x = end) {
            end = end_of_run(row, x, span->end);
            Region *own = region(survey, (int32_t)row[x]);
            if (renumbers) {
                for (float number = own->number; x < end; x++) row[x] = number;
                continue;
            }
            int32_t *noted = own->hit ? NULL : add_to(&survey->touched, sizeof *noted);
            if (noted) *noted = (int32_t)row[x];
            own->hit += end - x;
        }
    }
}

/* A region that the object covers in part is split. One that it covers whole keeps its number. */
static const char *add_object(Survey *survey, int64_t slot) {
    if (!turn_into_rows(&survey->sheet)) return NO_MEMORY;
    survey->touched.count = 0;
    visit_pixels(survey, false);
    for (size_t i = 0; i < survey->touched.count; i++) {
        int32_t number = ((int32_t *)survey->touched.items)[i];
        Region *own = region(survey, number);
        Link *link = add_to(&survey->links, sizeof *link);
        if (!link) return NO_MEMORY;
        *link = (Link){slot, own->last_link};
        int64_t hit = own->hit, last_link = survey->links.count - 1;
        if (number && hit == own->area) {
            *own = (Region){own->area, last_link, .number = number};
            continue;
        }
        *own = (Region){own->area - hit, own->last_link, 0, survey->regions.count - survey->first};
        if (own->number > MOST_REGIONS) return TOO_MANY;
        if (!add_region(survey, hit, last_link)) return NO_MEMORY;
    }
    if (survey->touched.failed) return NO_MEMORY;
    visit_pixels(survey, true);
    return NULL;
}

/* Draws the next object's polygons, and moves `at` past them. */
static bool draw_polygons(Sheet *sheet, const int32_t **at, const int32_t *end) {
    for (int32_t left = *at < end ? *(*at)++ : 0; left > 0; left--) {
        int64_t count = *at < end ? *(*at)++ : -1;
        if (count < 0 || 2 * count > end - *at || !draw_polygon(sheet, *at, count)) return false;
        *at += 2 * count;
    }
    return true;
}

static const char *survey_images(Survey *survey, const Outlines *in) {
    const uint8_t *text = in->text, *text_end = text + in->text_length;
    for (int64_t image = 0; image < in->count; image++) {
        Sheet *sheet = &survey->sheet;
        sheet->height = in->sizes[2 * image], sheet->width = in->sizes[2 * image + 1];
        int64_t area = (int64_t)sheet->height * sheet->width;
        memset(survey->map, 0, area * sizeof(float));
        survey->first = survey->regions.count;
        if (!add_region(survey, area, -1)) return NO_MEMORY;
        const int32_t *at = in->polygons + image * in->row_length, *end = at + in->row_length;
        for (int64_t slot = image * in->slots; slot < (image + 1) * in->slots; slot++) {
            int32_t length = in->lengths[slot];
            bool is_sound = length >= 0 && length <= text_end - text;
            if (!(is_sound && draw_runs(sheet, text, length) && draw_polygons(sheet, &at, end))) {
                return UNSOUND;
            }
            const char *error = add_object(survey, slot);
            if (error) return error;
            text += length;
        }
        survey->map += area;
    }
    return NULL;
}

/* Counts each slot's regions, and writes them too if there are `lists`. Returns the most. */
static int64_t list_members(const Survey *survey, int64_t *counts, Members members) {
    const Region *regions = survey->regions.items;
    const Link *links = survey->links.items;
    int64_t most = 1;
    for (size_t i = 0, number = 0; i < survey->regions.count; i++) {
        number = regions[i].last_link < 0 ? 0 : number + 1; /* each image starts with its 0 */
        for (int64_t at = regions[i].last_link; at >= 0; at = links[at].earlier) {
            int64_t slot = links[at].slot, place = counts[slot]++;
            if (members.lists) members.lists[slot * members.length + place] = number;
            most = place < most ? most : place + 1;
        }
    }
    return most;
}

static bool make_members(const Survey *survey, size_t lists, Members *members) {
    int64_t *counts = calloc(2 * lists + 1, sizeof *counts);
    if (!counts) return false;
    members->length = list_members(survey, counts, *members);
    size_t bytes = lists * members->length * sizeof *members->lists;
    if ((members->lists = ka_take(bytes))) {
        memset(members->lists, 0, bytes);
        list_members(survey, counts + lists, *members);
    }
    free(counts);
    return members->lists;
}

const char *ka_find_regions(const Outlines *outlines, float *maps, Members *members) {
    Survey survey = {.map = maps};
    *members = (Members){.slots = outlines->slots};
    const char *error = survey_images(&survey, outlines);
    if (!error && !make_members(&survey, outlines->count * outlines->slots, members)) {
        error = NO_MEMORY;
    }
    release_sheet(&survey.sheet);
    free(survey.links.items);
    free(survey.regions.items);
    free(survey.touched.items);
    return error;
}
