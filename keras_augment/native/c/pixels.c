/* Converts between images, whose channels lie side by side, and strips of float planes. */
#include "pixels.h"

#include <math.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "rgb.h"

enum { VECTOR_FLOATS = 16 };

/* Calls `function(..., type)` with a constant type, so that the compiler writes a loop for each. */
#define BY_TYPE(type, function, ...)                                                               \
    switch (type) {                                                                                \
    case UINT8: function(__VA_ARGS__, UINT8); break;                                               \
    case UINT16: function(__VA_ARGS__, UINT16); break;                                             \
    case INT16: function(__VA_ARGS__, INT16); break;                                               \
    default: function(__VA_ARGS__, FLOAT32);                                                       \
    }

void *reserve(Buffer *buffer, size_t floats) {
    if (floats * sizeof(float) > buffer->bytes) {
        ka_give_back(buffer->data);
        buffer->data = ka_take(floats * sizeof(float));
        buffer->bytes = buffer->data ? floats * sizeof(float) : 0;
    }
    return buffer->data;
}

bool lay_out(Strip *strip, Buffer *buffer) {
    /* The spare vector also keeps planes of 1,024 pixels from competing for cache lines. */
    strip->stride = rounded_up(pixels_in(strip), VECTOR_FLOATS) + VECTOR_FLOATS;
    strip->first = reserve(buffer, larger(strip->channels, 3) * strip->stride);
    return strip->first;
}

INLINE float value_at(const void *data, size_t place, Type type) {
    if (type == UINT8) return ((const uint8_t *)data)[place];
    if (type == UINT16) return ((const uint16_t *)data)[place];
    return type == INT16 ? ((const int16_t *)data)[place] : ((const float *)data)[place];
}

/* Adding 1.5 * 2^23 leaves the nearest whole number in the low bits, halves going to even. */
INLINE int32_t rounded_within(float value, int32_t low, int32_t high) {
    float shifted = value + 0x1.8p23f;
    int32_t bits, zero = 0x4B400000;
    memcpy(&bits, &shifted, sizeof bits);
    return smaller(larger(bits, zero + low), zero + high);
}

INLINE void set_value(void *data, size_t place, float value, Type type) {
    if (type == UINT8) ((uint8_t *)data)[place] = rounded_within(value, 0, UINT8_MAX);
    if (type == UINT16) ((uint16_t *)data)[place] = rounded_within(value, 0, UINT16_MAX);
    if (type == INT16) ((uint16_t *)data)[place] = rounded_within(value, INT16_MIN, INT16_MAX);
    if (type == FLOAT32) ((float *)data)[place] = value;
}

/* Returns how many pixels it has done. */
INLINE size_t split_rgb(Strip strip, const void *in, Type type) {
    size_t i = 0;
    for (size_t count = pixels_in(&strip); i + VECTOR <= count; i += VECTOR) {
        Vector rgb[3];
        if (type == UINT8) split_rgb_bytes(rgb, (const uint8_t *)in + 3 * i);
        if (type == FLOAT32) split_rgb_floats(rgb, (const float *)in + 3 * i);
#pragma GCC unroll 3
        for (int c = 0; c < 3; c++) *(Vector *)(plane_of(&strip, c) + i) = rgb[c];
    }
    return i;
}

INLINE void split(Strip *strip, const void *restrict in, Type type) {
    size_t count = pixels_in(strip), step = strip->channels, done = 0;
    if (step == 1) {
        float *restrict out = strip->first;
        for (size_t i = 0; i < count; i++) out[i] = value_at(in, i, type);
        return;
    }
    if (step == 3 && (type == UINT8 || type == FLOAT32)) done = split_rgb(*strip, in, type);
    for (size_t c = 0; c < step; c++) {
        float *out = plane_of(strip, c);
        for (size_t i = done; i < count; i++) out[i] = value_at(in, step * i + c, type);
    }
}

void load(Strip *strip, const Image *image, int64_t first) {
    BY_TYPE(image->type, split, strip, pixel_at(image, first))
}

void look_up(Strip *strip, const Image *image, const Strip *table) {
    size_t count = (size_t)strip->rows * image->width, channels = image->channels;
    bool side_by_side = strip->channels != image->channels;
    for (size_t c = 0, step = side_by_side ? channels : 1; c < channels; c++) {
        const uint8_t *in =
            (const uint8_t *)pixel_at(image, (int64_t)strip->top * image->width) + c;
        const float *restrict curve = plane_of(table, c);
        float *restrict out = side_by_side ? strip->first + c : plane_of(strip, c);
#pragma GCC unroll 4
        for (size_t i = 0; i < count; i++) out[i * step] = curve[in[i * channels]];
    }
}

/* Returns how many pixels it has done, and leaves at least two. */
INLINE size_t join_rgb(Strip strip, void *out, Type type) {
    size_t i = 0;
    for (size_t count = pixels_in(&strip); i + VECTOR + 2 <= count; i += VECTOR) {
        const float *red = strip.first + i, *green = red + strip.stride,
                    *blue = green + strip.stride;
        if (type == FLOAT32) {
            join_rgb_floats((float *)out + 3 * i,
                            (Vector[]){*(Vector *)red, *(Vector *)green, *(Vector *)blue});
            continue;
        }
        uint32_t words[VECTOR];
#pragma omp simd
        for (int k = 0; k < VECTOR; k++) {
            words[k] = ((uint32_t)rounded_within(red[k], 0, 255) & 255) |
                       (uint32_t)rounded_within(green[k], 0, 255) << 8 |
                       (uint32_t)rounded_within(blue[k], 0, 255) << 16;
        }
        join_rgb_bytes((uint8_t *)out + 3 * i, (const Bytes *)words);
    }
    return i;
}

INLINE void join(const Strip *strip, void *restrict out, Type type) {
    size_t count = pixels_in(strip), step = strip->channels, done = 0;
    if (step == 1) {
        const float *restrict in = strip->first;
        for (size_t i = 0; i < count; i++) set_value(out, i, in[i], type);
        return;
    }
    if (step == 3 && (type == UINT8 || type == FLOAT32)) done = join_rgb(*strip, out, type);
    for (size_t c = 0; c < step; c++) {
        const float *in = plane_of(strip, c);
        for (size_t i = done; i < count; i++) set_value(out, step * i + c, in[i], type);
    }
}

void store(const Strip *strip, const Image *image) {
    BY_TYPE(image->type, join, strip, pixel_at(image, first_in(strip)))
}

/* An ordinary store first reads the line that it is about to overwrite, which doubles the traffic.
 */
void write_past_cache(char *out, const char *in, size_t bytes) {
    size_t done = 0;
#ifdef __SSE2__
    done = smaller(-(uintptr_t)out % 16, bytes < 16 ? bytes : 16);
    memcpy(out, in, done);
#pragma GCC unroll 4
    for (; done + 16 <= bytes; done += 16) {
        _mm_stream_si128((__m128i *)(out + done), _mm_loadu_si128((const __m128i *)(in + done)));
    }
#endif
    memcpy(out + done, in + done, bytes - done);
}

void finish_writing(void) {
#ifdef __SSE2__
    _mm_sfence();
#endif
}

void mirror(Strip *strip) {
    for (int c = 0, width = strip->width; c < strip->channels; c++) {
        for (int row = 0; row < strip->rows; row++) {
            float *restrict front = row_of(strip, c, row);
            float *restrict back = row_of(strip, c, row) + width - 1;
#pragma omp simd
            for (ptrdiff_t i = 0; i < width / 2; i++) {
                float value = front[i];
                front[i] = back[-i];
                back[-i] = value;
            }
        }
    }
}

void mirror_bytes(char *restrict out, const char *restrict in, const Strip *strip,
                  size_t pixel_bytes) {
    ptrdiff_t width = strip->width, row_bytes = width * pixel_bytes;
    for (int row = 0; row < strip->rows; row++, out += row_bytes, in += row_bytes) {
        const char *last = in + row_bytes - pixel_bytes;
        ptrdiff_t i = 0;
        if (pixel_bytes == 1) {
            for (; i < width; i++) out[i] = last[-i];
        }
        /* Five pixels at a time. The sixteenth byte is read from the sixth, and then overwritten.
         */
        for (; i + 6 <= width; i += 5) {
            Sixteen five = *(const Sixteen *)(last - 3 * i - 13);
            *(Sixteen *)(out + 3 * i) =
                SHUFFLED(five, five, 13, 14, 15, 10, 11, 12, 7, 8, 9, 4, 5, 6, 1, 2, 3, 0);
        }
        for (; i < width; i++) memcpy(out + 3 * i, last - 3 * i, 3);
    }
}

void limit(float *restrict values, size_t count, Range limits) {
    if (limits.low == -INFINITY && limits.high == INFINITY) return;
    for (size_t i = 0; i < count; i++) values[i] = limited(values[i], limits);
}

/* Reads each pixel as one word of four bytes, and then takes the words apart, many at a time. */
INLINE void fetch_rgb_bytes(Strip *strip, const Image *image, const int32_t *restrict numbers) {
    float *restrict red = plane_of(strip, 0), *restrict green = plane_of(strip, 1);
    float *restrict blue = plane_of(strip, 2);
    const uint8_t *restrict in = image->data;
    int count = pixels_in(strip), last = image->height * image->width - 1, highest = 0;
    for (int i = 0; i < count; i++) highest = larger(numbers[i], highest);
    if (highest == last) { /* whose word would reach a byte past the image */
        for (int i = 0; i < count; i++) {
            const uint8_t *pixel = in + (size_t)numbers[i] * 3;
            uint32_t word = pixel[0] | pixel[1] << 8 | pixel[2] << 16;
            memcpy(&red[i], &word, sizeof word);
        }
    } else {
#pragma GCC unroll 4
        for (int i = 0; i < count; i++) memcpy(&red[i], in + (size_t)numbers[i] * 3, 4);
    }
#pragma omp simd
    for (int i = 0; i < count; i++) {
        int32_t word;
        memcpy(&word, &red[i], sizeof word);
        red[i] = word & 255;
        green[i] = word >> 8 & 255;
        blue[i] = word >> 16 & 255;
    }
}

INLINE void fetch_singly(Strip *strip, const void *restrict in, const int32_t *numbers, Type type) {
    for (size_t c = 0, count = pixels_in(strip), step = strip->channels; c < step; c++) {
        float *restrict out = plane_of(strip, c);
        for (size_t i = 0; i < count; i++) out[i] = value_at(in, numbers[i] * step + c, type);
    }
}

void fetch(Strip *strip, const Image *image, const int32_t *restrict numbers) {
    if (image->type == UINT8 && image->channels == 3) {
        fetch_rgb_bytes(strip, image, numbers);
    } else {
        BY_TYPE(image->type, fetch_singly, strip, image->data, numbers)
    }
}
