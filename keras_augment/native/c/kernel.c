/* Follows each image's script, in as few sweeps over its pixels as that script allows.
 *
 * A sweep takes the image a strip at a time: from its source, through a warp if there is one,
 * through all the adjustments that wait, and to its destination. Only an instruction that needs
 * the whole image, such as a mean or another warp, makes what waits before it happen.
 */
#include <string.h>

#include "color.h"
#include "warp.h"

static const char *const TOO_LARGE = "An image needs from 1 to 16,777,215 pixels on each side, "
                                     "and fewer than 2,147,483,648 in all.";
static const char *const BAD_SCRIPT = "The kernel got a script that does not fit its images.";

enum {
    LONGEST_SIDE = (1 << 24) - 1,
    PREFETCH_STEP = 48 * CACHE_LINE,
    MOST_PREFETCHED = 1 << 20, /* a larger result would leave the cache before it is written */
};

/* The arguments of a RESAMPLE instruction. */
typedef struct {
    float sampling, height, width;
} Resampling;

/* One image on its way through its script. */
typedef struct {
    enum { IN_IMAGE, BEHIND_WARP, IN_PLANES } place; /* of the pixels, before the adjustments */
    Warp warp;                                       /* whose `source` is that image */
    Strip whole;  /* the shape before the adjustments, and the planes if there are any */
    int channels; /* after the adjustments */

    Move *moves; /* that wait for a RESAMPLE */
    int moves_waiting;
    Adjustment *adjustments;
    int adjustments_waiting;
    Curves curves;

    Buffer held, spare; /* the pixels between sweeps, and room for the next sweep's */
    Buffer strip;
    Buffer cold; /* the part of the result that is yet to be prefetched */
} Work;

static bool fits(double height, double width) {
    bool sides_fit = height >= 1 && height <= LONGEST_SIDE && width >= 1 && width <= LONGEST_SIDE;
    return sides_fit && height * width <= INT32_MAX;
}

static void hold_spare(Work *work) {
    Buffer held = work->held;
    work->held = work->spare;
    work->spare = held;
}

static void start_from(Work *work, Image image, View view) {
    work->place = IN_IMAGE;
    work->warp.source = image;
    work->warp.view = view;
    work->whole = (Strip){.rows = image.height, .width = image.width, .channels = image.channels};
    work->channels = image.channels;
}

/* Whether the next sweep can spare itself taking the channels apart and joining them again. */
static bool keeps_channels_together(const Work *work) {
    for (int i = 0; i < work->adjustments_waiting; i++) {
        if (!treats_values_alike(&work->adjustments[i])) return false;
    }
    return work->place == IN_IMAGE ||
           (work->place == BEHIND_WARP && can_keep_channels_together(&work->warp));
}

/* Asks for a little at a time, since a longer queue for memory would stall the processor. */
static void warm_up(Buffer *cold) {
    size_t bytes = cold->bytes < PREFETCH_STEP ? cold->bytes : PREFETCH_STEP;
    prefetch(cold->data, bytes);
    *cold = (Buffer){(char *)cold->data + bytes, cold->bytes - bytes};
}

/* Carries out all that waits. The result goes to `target`, or without one, to whole planes. */
static bool sweep(Work *work, const Image *target) {
    Strip *whole = &work->whole, strip = *whole;
    strip.rows = rows_per_strip(whole->width);
    Image source = work->warp.source, result = target ? *target : (Image){0};
    if (target && keeps_channels_together(work)) {
        source = as_one_channel(source);
        result = as_one_channel(result);
        strip.width = result.width;
        strip.channels = 1;
    }
    int channels = strip.channels;
    bool in_place = work->place == IN_PLANES, has_planes = in_place || !target;
    if (!in_place && !(target ? lay_out(&strip, &work->strip) : lay_out(whole, &work->spare))) {
        return false;
    }
    for (strip.top = 0; strip.top < whole->rows; strip.top += strip.rows) {
        if (strip.rows > whole->rows - strip.top) strip.rows = whole->rows - strip.top;
        strip.channels = channels; /* which an adjustment may have changed */
        for (int c = 0; has_planes && c < 3; c++) {
            strip.plane[c] = whole->plane[c] + (size_t)strip.top * whole->width;
        }
        if (work->place == IN_IMAGE) load(&strip, &source, first_in(&strip));
        if (work->place == BEHIND_WARP) warp_strip(&work->warp, &strip);
        for (int i = 0; i < work->adjustments_waiting; i++) {
            adjust(&strip, &work->adjustments[i], &work->curves);
            warm_up(&work->cold);
        }
        if (target) store(&strip, &result);
    }
    if (!in_place && !target) hold_spare(work);
    work->place = IN_PLANES;
    work->adjustments_waiting = 0;
    whole->channels = work->channels;
    return true;
}

/* A warp reads from an image, so whatever waits is first written to one. */
static bool settle_in_image(Work *work) {
    if (work->place == IN_IMAGE && work->adjustments_waiting == 0) return true;
    Type type = work->warp.source.type == INT32 ? INT32 : FLOAT32;
    Image image = {NULL, work->whole.rows, work->whole.width, work->channels, type};
    image.data = reserve(&work->spare, bytes_in(&image) / sizeof(float));
    if (!image.data || !sweep(work, &image)) return false;
    hold_spare(work);
    start_from(work, image, (View){0, 0, 1});
    return true;
}

static const char *resample(Work *work, Resampling how) {
    if (!fits(how.height, how.width)) return TOO_LARGE;
    bool blends = how.sampling == BILINEAR;
    bool is_filter = how.sampling >= AREA && how.sampling <= ANTIALIASED_BICUBIC;
    bool filters = is_filter && work->moves_waiting == 1;
    bool is_mask = work->warp.source.type == INT32;
    if (how.sampling != NEAREST && (is_mask || !(blends || filters))) return BAD_SCRIPT;

    Geometry geometry = {work->moves, work->moves_waiting, (int)how.sampling, (int)how.height,
                         (int)how.width};
    work->moves += work->moves_waiting; /* the warp goes on reading these */
    work->moves_waiting = 0;
    if (changes_nothing(&geometry, work->whole.rows, work->whole.width)) return NULL;
    if (!settle_in_image(work) || !prepare_warp(&work->warp, &geometry)) return NO_MEMORY;
    work->place = BEHIND_WARP;
    work->whole.rows = geometry.height;
    work->whole.width = geometry.width;
    return NULL;
}

static const char *change_colors(Work *work, Adjustment adjustment) {
    Code code = adjustment.code;
    if (work->warp.source.type == INT32) return BAD_SCRIPT;
    if ((code == SATURATE || code == TURN_HUE) && work->channels != 3) return BAD_SCRIPT;
    if (code == COLORFULNESS && work->channels != 3) return NULL;
    if (code == GRAY) {
        if (adjustment.amount != 1 && adjustment.amount != 3) return BAD_SCRIPT;
        work->channels = (int)adjustment.amount;
    }
    if (needs_whole_image(code) && !sweep(work, NULL)) return NO_MEMORY;
    if (code == SHARPEN) {
        Strip image = work->whole;
        if (!lay_out(&work->whole, &work->spare)) return NO_MEMORY;
        sharpen(&work->whole, &image, &adjustment);
        hold_spare(work);
        return NULL;
    }
    if (needs_whole_image(code)) measure(&work->whole, &adjustment, &work->curves);
    work->adjustments[work->adjustments_waiting++] = adjustment;
    return NULL;
}

static size_t bytes_of_arguments(Code code) {
    size_t ranges = 2 * sizeof(Range);
    switch (code) {
    case MOVE: return sizeof(Move);
    case RESAMPLE: return sizeof(Resampling);
    case LINEAR: return ranges + sizeof(Line);
    case ERASE: return ranges + sizeof(Hole);
    case STANDARDIZE:
    case STRETCH:
    case EQUALIZE: return ranges;
    default: return ranges + sizeof(float);
    }
}

static const char *obey(Work *work, Code code, const float *arguments, size_t bytes) {
    if (bytes != bytes_of_arguments(code)) return BAD_SCRIPT;
    if (code == MOVE) {
        memcpy(&work->moves[work->moves_waiting++], arguments, sizeof(Move));
        return NULL;
    }
    if (code == RESAMPLE) {
        return resample(work, (Resampling){arguments[0], arguments[1], arguments[2]});
    }
    Adjustment adjustment = {.code = code};
    memcpy((char *)&adjustment + offsetof(Adjustment, limits), arguments, bytes);
    return change_colors(work, adjustment);
}

static const char *follow(Work *work, const float *script, int64_t length, const Image *target) {
    while (length > 0) {
        if (length < 2 || !(script[0] >= SKIP && script[0] < NUMBER_OF_CODES)) return BAD_SCRIPT;
        if (!(script[1] >= 0 && script[1] <= (double)(length - 2))) return BAD_SCRIPT;
        Code code = (int)script[0];
        int64_t count = (int64_t)script[1];
        const char *error = code ? obey(work, code, script + 2, count * sizeof(float)) : NULL;
        if (error) return error;
        script += 2 + count;
        length -= 2 + count;
    }
    bool size_fits = work->whole.rows == target->height && work->whole.width == target->width;
    if (!size_fits || work->channels != target->channels) return BAD_SCRIPT;
    return sweep(work, target) ? NULL : NO_MEMORY;
}

static Image image_number(const Image *first, int64_t number) {
    Image image = *first;
    image.data = (char *)first->data + number * bytes_in(first);
    return image;
}

const char *ka_run(const float *scripts, int64_t length, int64_t stride, int64_t count,
                   const Image *source, const View *view, const Image *target) {
    if (count == 0) return NULL;
    if (!fits(source->height, source->width)) return TOO_LARGE;
    if (source->channels != 1 && source->channels != 3) return BAD_SCRIPT;
    if ((source->type == INT32) != (target->type == INT32)) return BAD_SCRIPT;

    /* As many of each as a script of this length can hold. */
    Move *moves = malloc(length * sizeof(float) + 1);
    Work work = {.adjustments = malloc((length / 4 + 1) * sizeof(Adjustment))};
    const char *error = moves && work.adjustments ? NULL : NO_MEMORY;
    for (int64_t i = 0; i < count && !error; i++) {
        Image result = image_number(target, i);
        start_from(&work, image_number(source, i), *view);
        size_t bytes = bytes_in(&result);
        work.cold = (Buffer){result.data, bytes <= MOST_PREFETCHED ? bytes : 0};
        work.moves = moves;
        work.moves_waiting = 0;
        error = follow(&work, scripts + i * stride, length, &result);
    }
    release_warp(&work.warp);
    ka_give_back(work.held.data);
    ka_give_back(work.spare.data);
    ka_give_back(work.strip.data);
    free(work.adjustments);
    free(moves);
    return error;
}

int ka_script_version(void) { return SCRIPT_VERSION; }
