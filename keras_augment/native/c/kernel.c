/* Reads each image's script, checks its instructions, and hands them to the work on that image. */
#include <string.h>

#include "canvas.h"

static const char *const TOO_LARGE =
    "An image needs from 1 to 16,777,215 pixels on each side, fewer than 2,147,483,648 in all, "
    "and fewer than that many values in a row.";
static const char *const BAD_SCRIPT = "The kernel got a script that does not fit its images.";

enum {
    LONGEST_SIDE = (1 << 24) - 1,
    MOST_CACHED = 1 << 21, /* bytes. A larger batch would leave the cache before it is read. */
    RANGE_CELLS = 4,       /* with which a colour instruction starts */
};

/* The arguments of a RESAMPLE instruction. */
typedef struct {
    float sampling, height, width, widens;
    Range limits;
} Resampling;

static bool fits(double height, double width, double channels) {
    bool sides_fit = height >= 1 && height <= LONGEST_SIDE && width >= 1 && width <= LONGEST_SIDE;
    double longest_row = width > STRIP_PIXELS ? width : STRIP_PIXELS;
    return sides_fit && height * width <= INT32_MAX && channels >= 1 &&
           longest_row * channels <= INT32_MAX;
}

static bool is_mask(const Work *work) { return work->warp.source.type == INT32; }

static const char *resample(Work *work, Resampling how) {
    if (!fits(how.height, how.width, work->channels)) return TOO_LARGE;
    bool can_filter = work->moves_waiting > 0 && affine_of(work->moves);
    if (!(how.sampling >= NEAREST && how.sampling <= (can_filter ? CUBIC : BILINEAR)) ||
        (is_mask(work) && how.sampling != NEAREST)) {
        return BAD_SCRIPT;
    }
    Geometry geometry = {work->moves,    work->moves_waiting, (int)how.sampling, (int)how.height,
                         (int)how.width, how.widens != 0,     how.limits};
    work->moves += work->moves_waiting; /* the warp goes on reading these */
    work->moves_waiting = 0;
    bool may_clip = geometry.sampling == CUBIC;
    if (!may_clip && changes_nothing(&geometry, work->whole.rows, work->whole.width)) return NULL;
    if (!settle_in_image(work) || !prepare_warp(&work->warp, &geometry)) return NO_MEMORY;
    if (!work->canvas.data) paint(&work->unpainted, window_read(&work->warp));
    work->place = BEHIND_WARP;
    work->whole.rows = geometry.height;
    work->whole.width = geometry.width;
    return NULL;
}

static const char *filter(Work *work, Adjustment adjustment) {
    Neighbours neighbours = {.filter = adjustment};
    if (!find_radius(&neighbours)) return BAD_SCRIPT;
    if (neighbours.radius == 0) return NULL;
    bool doubles = adjustment.code == SOBEL && adjustment.arguments.at[0] != 0;
    double channels = work->channels * (1.0 + doubles);
    if (!fits(adjustment.height, adjustment.width, channels)) return TOO_LARGE;
    return put_behind_filter(work, &neighbours, (int)channels) ? NULL : NO_MEMORY;
}

static bool has_shape_of(const Work *work, const Image *image) {
    return work->whole.rows == image->height && work->whole.width == image->width &&
           work->channels == image->channels;
}

/* Whether an adjustment has as many arguments as it needs, and suits the image's channels. */
static bool is_sound(Adjustment *a, int channels) {
    int64_t count = a->arguments.count;
    bool is_gray_or_rgb = channels == 1 || channels == 3;
    switch (a->code) {
    case LINEAR: return count == 3 || count == 3 * (int64_t)channels;
    case SATURATE: return count == 3 && channels == 3;
    case TURN_HUE: return count == 1 && channels == 3;
    case GRAY:
        return count == 1 && is_gray_or_rgb && (a->arguments.at[0] == 1 || a->arguments.at[0] == 3);
    case SHUFFLE: return count == channels;
    case LIFT: return count == 2;
    case NOISE: return count == 3;
    case ERASE:
    case STROKES: return prepare_hole(a);
    case MIX: return count == 6;
    case STANDARDIZE:
    case STRETCH:
    case EQUALIZE: return count == 0;
    case CLAHE: return count == 3 && is_gray_or_rgb;
    case JPEG: return count == 128 && is_gray_or_rgb;
    default: return count == 1;
    }
}

/* An int64 is taken as two channels of int32. */
static Image image_number(const Image *first, int64_t number) {
    Image image = *first;
    image.data = (char *)first->data + number * bytes_in(first);
    if (image.type == INT64)
        image = (Image){image.data, image.height, image.width, 2 * image.channels, INT32};
    return image;
}

/* The source that lies so many further on in the batch, which wraps around. */
static Image image_ahead(const Job *job, int64_t number, float ahead) {
    return image_number(&job->source,
                        (number + (int64_t)clip(ahead, 0, LONGEST_SIDE)) % job->count);
}

static const char *change_colors(Work *work, Adjustment a, const Job *job, int64_t number) {
    if (is_mask(work) && a.code != MIX) return BAD_SCRIPT;
    if (a.code >= SHARPEN) return filter(work, a);
    if (!is_sound(&a, work->channels)) return BAD_SCRIPT;
    if (a.code == COLORFULNESS && work->channels != 3) return NULL;
    if (a.code == GRAY) work->channels = (int)a.arguments.at[0];
    if (a.code == MIX) {
        a.other = image_ahead(job, number, a.arguments.at[0]);
        if (!has_shape_of(work, &a.other)) return BAD_SCRIPT;
    }
    if (a.code == EQUALIZE && has_plain_bytes(work) && !work->adjustments_waiting &&
        BYTE_TALLIES % work->channels == 0) {
        if (!measure_bytes(&work->warp.source, &a, &work->measured)) return NO_MEMORY;
    } else if (a.code >= CONTRAST) {
        bool (*look)(const Strip *, Adjustment *, Buffer *) = measure;
        if (a.code >= CLAHE) look = a.code == CLAHE ? measure_tiles : compress;
        if (!sweep_to_planes(work) || !look(&work->whole, &a, &work->measured)) return NO_MEMORY;
    }
    work->adjustments[work->adjustments_waiting++] = a;
    return NULL;
}

/* Its arguments are a height, a width, channels, whether it has the source's type, and a fill. */
static const char *canvas(Work *work, Values arguments, const Job *job) {
    if (arguments.count < 4) return BAD_SCRIPT;
    const float *at = arguments.at, channels = at[2] * (1 + work->warp.has_pairs);
    if (!fits(at[0], at[1], channels)) return TOO_LARGE;
    Type type = is_mask(work) ? INT32 : at[3] != 0 ? job->source.type : FLOAT32;
    Values fill = {at + 4, arguments.count - 4};
    return begin_canvas(work, (Image){NULL, at[0], at[1], channels, type}, fill) ? NULL : NO_MEMORY;
}

/* Its arguments are the top, the left, the first channel, and whether the stencil applies. */
static const char *place(Work *work, Values arguments, const Job *job, int64_t number) {
    if (arguments.count != 4) return BAD_SCRIPT;
    const float *at = arguments.at;
    Spot spot = {clip(at[0], 0, LONGEST_SIDE), clip(at[1], 0, LONGEST_SIDE),
                 clip(at[2], 0, LONGEST_SIDE), NULL};
    if (at[3] != 0) {
        const Image *source = &job->source, *canvas = &work->canvas;
        bool are_alike = canvas->height == source->height && canvas->width == source->width;
        if (!job->stencil || !are_alike) return BAD_SCRIPT;
        spot.stencil = job->stencil + number * source->height * source->width;
    }
    if (!fits_on_canvas(work, spot)) return BAD_SCRIPT;
    return place_on_canvas(work, spot) ? NULL : NO_MEMORY;
}

static const char *obey(Work *work, Code code, Values arguments, const Job *job, int64_t number) {
    const float *at = arguments.at;
    bool is_geometry = code == SKIP || code == MOVE || code == RESAMPLE;
    if (!work->canvas.data && !is_geometry) paint_all(&work->unpainted);
    switch (code) {
    case SKIP: return NULL;
    case MOVE: return read_move(&work->moves[work->moves_waiting++], arguments) ? NULL : BAD_SCRIPT;
    case RESAMPLE:
        if (arguments.count * sizeof(float) != sizeof(Resampling)) return BAD_SCRIPT;
        return resample(work, (Resampling){at[0], at[1], at[2], at[3], {at[4], at[5]}});
    case FORK:
        if (work->original.data || is_mask(work)) return BAD_SCRIPT;
        return fork_branches(work) ? NULL : NO_MEMORY;
    case JOIN:
        if (arguments.count != 2 || !work->original.data || !has_shape_of(work, &work->original)) {
            return BAD_SCRIPT;
        }
        return join_branch(work, at[0], at[1] != 0) ? NULL : NO_MEMORY;
    case TAKE:
        if (arguments.count != 1) return BAD_SCRIPT;
        start_from(work, image_ahead(job, number, at[0]), job->view);
        return NULL;
    case CANVAS: return canvas(work, arguments, job);
    case PLACE: return place(work, arguments, job, number);
    case SHOW:
        if (!work->canvas.data) return BAD_SCRIPT;
        finish_canvas(work);
        return NULL;
    default:
        if (arguments.count < RANGE_CELLS) return BAD_SCRIPT;
        Adjustment adjustment = {code,
                                 {at[0], at[1]},
                                 {at[2], at[3]},
                                 {at + RANGE_CELLS, arguments.count - RANGE_CELLS},
                                 .height = work->whole.rows,
                                 .width = work->whole.width};
        return change_colors(work, adjustment, job, number);
    }
}

static const char *follow(Work *work, const Job *job, int64_t number) {
    Image target = image_number(&job->target, number);
    start_from(work, image_number(&job->source, number), job->view);
    work->moves_waiting = 0;
    work->original.data = work->canvas.data = NULL;
    work->unpainted = (Unpainted){.count = 0};
    const float *script = job->scripts + number * job->stride;
    for (int64_t length = job->length; length > 0;) {
        if (length < 2 || !(script[0] >= SKIP && script[0] < NUMBER_OF_CODES)) return BAD_SCRIPT;
        if (!(script[1] >= 0 && script[1] <= (double)(length - 2))) return BAD_SCRIPT;
        Values arguments = {script + 2, (int64_t)script[1]};
        const char *error = obey(work, (int)script[0], arguments, job, number);
        if (error) return error;
        script += 2 + arguments.count;
        length -= 2 + arguments.count;
    }
    if (!has_shape_of(work, &target)) return BAD_SCRIPT;
    paint_all(&work->unpainted);
    bool past_cache = job->count * bytes_in(&target) > MOST_CACHED;
    return sweep_to_image(work, &target, past_cache) ? NULL : NO_MEMORY;
}

const char *ka_run(const Job *job, int64_t first, int64_t end) {
    const Image *source = &job->source;
    if (first >= end) return NULL;
    if (!fits(source->height, source->width, 2.0 * source->channels)) return TOO_LARGE;
    bool has_masks = source->type >= INT32 || job->target.type >= INT32;
    if (has_masks && source->type != job->target.type) return BAD_SCRIPT;

    size_t most = job->length / RANGE_CELLS + 1; /* of either, in a script of this length */
    Move *moves = malloc(most * sizeof(Move));
    Work work = {.adjustments = malloc(most * sizeof(Adjustment))};
    work.warp.has_pairs = source->type == INT64;
    const char *error = moves && work.adjustments ? NULL : NO_MEMORY;
    for (int64_t number = first; number < end && !error; number++) {
        work.moves = moves;
        error = follow(&work, job, number);
    }
    finish_writing();
    release_work(&work);
    free(work.adjustments);
    free(moves);
    return error;
}

int ka_script_version(void) { return SCRIPT_VERSION; }
