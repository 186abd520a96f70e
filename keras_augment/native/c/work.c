/* Carries out what waits, in as few sweeps over an image's pixels as its script allows. */
#include "work.h"

#include <string.h>

/* Takes each finished strip. */
typedef void Sink(const Strip *strip, void *destination);

void swap(Buffer *first, Buffer *second) {
    Buffer was_first = *first;
    *first = *second;
    *second = was_first;
}

void start_from(Work *work, Image image, View view) {
    work->place = IN_IMAGE;
    work->warp.source = image;
    work->warp.view = view;
    work->whole = (Strip){.rows = image.height, .width = image.width, .channels = image.channels};
    work->channels = image.channels;
    work->adjustments_waiting = 0;
}

bool has_plain_bytes(const Work *work) {
    return work->place == IN_IMAGE && work->warp.source.type == UINT8;
}

/* Bytes have only 256 values. If the first adjustments take each value by itself, and one of them
 * is costly, they are applied to those values alone. The sweep then looks the results up. */
static bool tabulate(Work *work) {
    int count = 0;
    bool gains = false;
    for (; has_plain_bytes(work) && count < work->adjustments_waiting; count++) {
        Code code = work->adjustments[count].code;
        if (!is_a_curve(code)) break;
        gains |= code == GAMMA || code == EQUALIZE;
    }
    if (!gains) return true;
    Strip table = {.rows = 1, .width = LEVELS, .channels = work->whole.channels}, scratch = table;
    if (!lay_out(&table, &work->tabulated) || !lay_out(&scratch, &work->scratch)) return false;
    for (int c = 0; c < table.channels; c++) {
        for (int level = 0; level < LEVELS; level++) plane_of(&table, c)[level] = level;
    }
    for (int i = 0; i < count; i++) adjust(&table, &work->adjustments[i], &scratch);
    work->adjustments_waiting -= count;
    memmove(work->adjustments, work->adjustments + count,
            work->adjustments_waiting * sizeof(Adjustment));
    work->table = table;
    work->place = BEHIND_TABLE;
    return true;
}

/* Whether the next sweep can spare itself taking the channels apart and joining them again. */
static bool keeps_channels_together(const Work *work) {
    for (int i = 0; i < work->adjustments_waiting; i++) {
        if (!treats_values_alike(&work->adjustments[i])) return false;
    }
    return work->place == IN_IMAGE || work->place == BEHIND_TABLE ||
           (work->place == BEHIND_WARP && can_keep_channels_together(&work->warp));
}

/* Without a sink, the result goes to whole planes. */
static bool sweep(Work *work, Sink *sink, void *destination, bool together) {
    if (!tabulate(work)) return false;
    Strip *whole = &work->whole, strip = *whole;
    Image source = together ? as_one_channel(work->warp.source) : work->warp.source;
    strip.rows = smaller(rows_per_strip(whole->width), whole->rows);
    strip.width *= together ? whole->channels : 1;
    int channels = strip.channels = together ? 1 : whole->channels;
    Strip scratch = strip;
    bool in_place = work->place == IN_PLANES, has_planes = in_place || !sink;
    if (!lay_out(&scratch, &work->scratch)) return false;
    if (!in_place && !(sink ? lay_out(&strip, &work->strip) : lay_out(whole, &work->spare))) {
        return false;
    }
    if (has_planes) strip.stride = whole->stride;
    for (strip.top = 0; strip.top < whole->rows; strip.top += strip.rows) {
        strip.rows = smaller(strip.rows, whole->rows - strip.top);
        strip.channels = channels; /* which an adjustment may have changed */
        if (has_planes) strip.first = row_of(whole, 0, strip.top);
        if (work->place == IN_IMAGE) load(&strip, &source, first_in(&strip));
        if (work->place == BEHIND_TABLE) look_up(&strip, &work->warp.source, &work->table);
        if (work->place == BEHIND_WARP) warp_strip(&work->warp, &strip);
        if (work->place == BEHIND_FILTER) filter_strip(&work->neighbours, &strip);
        for (int i = 0; i < work->adjustments_waiting; i++) {
            scratch.channels = strip.channels;
            adjust(&strip, &work->adjustments[i], &scratch);
        }
        if (sink) sink(&strip, destination);
    }
    work->adjustments_waiting = 0;
    whole->channels = work->channels;
    return true;
}

static void store_in(const Strip *strip, void *image) { store(strip, image); }

typedef struct {
    Image image;
    void *staged; /* room for one strip of it */
} Distant;

static void store_past_cache(const Strip *strip, void *destination) {
    const Distant *to = destination;
    Strip own = {strip->first, strip->stride, 0, strip->rows, strip->width, strip->channels};
    Image staged = {to->staged, strip->rows, strip->width, strip->channels, to->image.type};
    if (staged.channels == 1 && staged.type >= FLOAT32) {
        staged.data = strip->first;
    } else {
        store(&own, &staged);
    }
    write_past_cache(pixel_at(&to->image, first_in(strip)), staged.data, bytes_in(&staged));
}

bool sweep_to_image(Work *work, const Image *target, bool past_cache) {
    if (work->place == BEHIND_WARP && !work->adjustments_waiting &&
        target->type == work->warp.source.type && only_copies(&work->warp)) {
        copy_warped(&work->warp, target);
        return true;
    }
    if (!tabulate(work)) return false; /* first, since a table keeps channels together */
    bool together = keeps_channels_together(work);
    Distant to = {together ? as_one_channel(*target) : *target, NULL};
    if (!past_cache) return sweep(work, store_in, &to.image, together);
    size_t values = (size_t)rows_per_strip(target->width) * target->width * target->channels;
    to.staged = reserve(&work->staged, values);
    return to.staged && sweep(work, store_past_cache, &to, together);
}

bool sweep_to_planes(Work *work) {
    bool in_place = work->place == IN_PLANES;
    if (!sweep(work, NULL, NULL, false)) return false;
    if (!in_place) swap(&work->held, &work->spare);
    work->place = IN_PLANES;
    return true;
}

bool settle_in_image(Work *work) {
    bool is_adjusted = work->adjustments_waiting > 0;
    if (work->place == IN_IMAGE && !is_adjusted) return true;
    Image image = {NULL, work->whole.rows, work->whole.width, work->channels, FLOAT32};
    bool is_only_moved = work->place == BEHIND_WARP && !is_adjusted && keeps_values(&work->warp);
    if (is_only_moved || work->warp.source.type == INT32) image.type = work->warp.source.type;
    image.data = reserve(&work->spare, bytes_in(&image) / sizeof(float) + 1);
    if (!image.data || !sweep_to_image(work, &image, false)) return false;
    swap(&work->held, &work->spare);
    start_from(work, image, (View){0, 0, 1});
    return true;
}

bool put_behind_filter(Work *work, const Neighbours *filter, int channels) {
    Neighbours next = *filter;
    if (!lay_out_margins(&next, &work->spare, work->channels)) return false;
    if (!sweep(work, copy_between_margins, &next, false)) return false;
    swap(&work->held, &work->spare);
    fill_margins(&next);
    work->neighbours = next;
    work->place = BEHIND_FILTER;
    work->channels = work->whole.channels = channels;
    return true;
}

bool fork_branches(Work *work) {
    if (!settle_in_image(work)) return false;
    work->original = work->warp.source;
    if (work->original.data == work->held.data) swap(&work->held, &work->forked);
    work->sum = work->whole;
    if (!lay_out(&work->sum, &work->summed)) return false;
    memset(work->sum.first, 0, work->sum.channels * work->sum.stride * sizeof(float));
    return true;
}

typedef struct {
    Strip sum;
    float weight;
} Share;

static void add_share(const Strip *strip, void *destination) {
    Share share = *(Share *)destination;
    for (int c = 0, count = pixels_in(strip); c < strip->channels; c++) {
        float *restrict sum = row_of(&share.sum, c, strip->top);
        const float *restrict values = plane_of(strip, c);
        for (int i = 0; i < count; i++) sum[i] += values[i] * share.weight;
    }
}

bool join_branch(Work *work, float weight, bool is_last) {
    if (!sweep(work, add_share, &(Share){work->sum, weight}, false)) return false;
    start_from(work, work->original, (View){0, 0, 1});
    if (is_last) {
        swap(&work->held, &work->summed);
        work->whole = work->sum;
        work->place = IN_PLANES;
        work->original.data = NULL;
    }
    return true;
}

void release_work(Work *work) {
    Buffer all[] = {work->held,   work->spare,  work->strip,  work->scratch,   work->measured,
                    work->forked, work->summed, work->staged, work->tabulated, work->painted};
    for (size_t i = 0; i < sizeof all / sizeof *all; i++) ka_give_back(all[i].data);
    release_warp(&work->warp);
}
