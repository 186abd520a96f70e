/* Fills a canvas, and copies pieces onto it. */
#include "canvas.h"

#include <string.h>

#include "border.h"

bool begin_canvas(Work *work, Image shape, Values fill) {
    Image *canvas = &work->canvas;
    *canvas = shape;
    size_t bytes = bytes_in(canvas), pitch = canvas->width * bytes_per_pixel(canvas);
    if (!(canvas->data = reserve(&work->painted, (bytes + pitch) / sizeof(float) + 1)))
        return false;
    work->unpainted = (Unpainted){.canvas = *canvas};
    if (!fill.count) return true;
    Strip row = {.rows = 1, .width = canvas->width, .channels = canvas->channels};
    if (!lay_out(&row, &work->strip)) return false;
    for (int c = 0; c < row.channels; c++) {
        float *plane = plane_of(&row, c), value = fill_for(&work->warp, fill, c);
        for (int x = 0; x < row.width; x++) plane[x] = value;
    }
    Image below = {(char *)canvas->data + bytes, 1, row.width, row.channels, canvas->type};
    store(&row, &below);
    work->unpainted.fill = below.data;
    return true;
}

/* Paints as much of the patch as lies in the window. */
static void paint_patch(const Image *canvas, Patch patch, Window window) {
    Window own = patch.on_canvas;
    int left = larger(own.left, window.left), right = smaller(own.right, window.right);
    int top = larger(own.top, window.top), bottom = smaller(own.bottom, window.bottom);
    size_t size = bytes_per_pixel(canvas);
    for (int y = top; y < bottom && left < right; y++) {
        const char *in = patch.corner + (y - own.top) * patch.pitch + (left - own.left) * size;
        memcpy(pixel_at(canvas, (int64_t)y * canvas->width + left), in, (right - left) * size);
    }
}

void paint(Unpainted *owed, Window window) {
    enum { ROWS = 8 }; /* which are still in the cache when the patches cover their fill */
    if (!owed->fill && !owed->count) return;
    const Image *canvas = &owed->canvas;
    for (Window band = window; band.top < window.bottom; band.top += ROWS) {
        band.bottom = smaller(band.top + ROWS, window.bottom);
        if (owed->fill) paint_patch(canvas, (Patch){all_of(canvas), owed->fill, 0}, band);
        for (int i = 0; i < owed->count; i++) paint_patch(canvas, owed->patches[i], band);
    }
    *owed = (Unpainted){.canvas = *canvas};
}

void paint_all(Unpainted *owed) { paint(owed, all_of(&owed->canvas)); }

bool fits_on_canvas(const Work *work, Spot spot) {
    const Image *canvas = &work->canvas;
    return canvas->data && spot.top + work->whole.rows <= canvas->height &&
           spot.left + work->whole.width <= canvas->width &&
           spot.channel + work->channels <= canvas->channels &&
           (canvas->type == INT32) == (work->warp.source.type == INT32);
}

/* Copies `count` pixels, which may have fewer channels than those that they go to. */
static void copy_pixels(char *out, size_t out_bytes, const char *in, size_t in_bytes, int count) {
    if (in_bytes == out_bytes) {
        memcpy(out, in, count * in_bytes);
        return;
    }
    for (int x = 0; x < count; x++) memcpy(out + x * out_bytes, in + x * in_bytes, in_bytes);
}

static void copy_piece(const Image *canvas, const Image *piece, Spot spot) {
    size_t out_bytes = bytes_per_pixel(canvas), in_bytes = bytes_per_pixel(piece);
    for (int y = 0; y < piece->height; y++) {
        int64_t first = (int64_t)(spot.top + y) * canvas->width + spot.left;
        char *out = (char *)pixel_at(canvas, first) + spot.channel * bytes_per_value(canvas->type);
        const char *in = pixel_at(piece, (int64_t)y * piece->width);
        const uint8_t *marks = spot.stencil ? spot.stencil + first : NULL;
        for (int start = 0, end; start < piece->width; start = end + 1) {
            const uint8_t *gap = marks ? memchr(marks + start, 0, piece->width - start) : NULL;
            end = gap ? gap - marks : piece->width;
            copy_pixels(out + start * out_bytes, out_bytes, in + start * in_bytes, in_bytes,
                        end - start);
            while (end + 1 < piece->width && !marks[end + 1]) end++;
        }
    }
}

/* The first of the pixels so far, if they are a rectangle of an image that outlasts the work. */
static const char *lasting_corner(const Work *work) {
    const void *data = work->warp.source.data;
    if (data == work->held.data || data == work->forked.data) return NULL;
    if (work->place == BEHIND_WARP) return corner_of_crop(&work->warp);
    return work->place == IN_IMAGE ? data : NULL;
}

bool place_on_canvas(Work *work, Spot spot) {
    const Image *canvas = &work->canvas;
    Image piece = work->warp.source;
    bool is_as_stored = !work->adjustments_waiting && piece.type == canvas->type;
    bool is_plain = is_as_stored && !spot.stencil && piece.channels == canvas->channels;
    const char *corner = is_plain ? lasting_corner(work) : NULL;
    Unpainted *owed = &work->unpainted;
    if (corner && owed->count < MOST_PATCHES) {
        Window at = {spot.top, spot.left, spot.top + work->whole.rows,
                     spot.left + work->whole.width};
        owed->patches[owed->count++] = (Patch){at, corner, piece.width * bytes_per_pixel(&piece)};
        return true;
    }
    paint_all(owed);
    if (!is_as_stored || work->place != IN_IMAGE) {
        piece = (Image){NULL, work->whole.rows, work->whole.width, work->channels, canvas->type};
        piece.data = reserve(&work->spare, bytes_in(&piece) / sizeof(float) + 1);
        if (!piece.data || !sweep_to_image(work, &piece, false)) return false;
    }
    copy_piece(canvas, &piece, spot);
    return true;
}

void finish_canvas(Work *work) {
    swap(&work->held, &work->painted);
    start_from(work, work->canvas, (View){0, 0, 1});
    work->canvas.data = NULL;
}
