/* Turns an object's polygons or run lengths into the stretches of rows that it covers. */
#pragma once

#include "pixels.h"

/* Items of one type, to which more can be added. Once memory has run out, it stays `failed`. */
typedef struct {
    void *items;
    size_t count, room;
    bool failed;
} List;

/* Room for one more item at the end, or NULL. */
void *add_to(List *list, size_t item_bytes);

/* The pixels from `start` up to `end` in one row or column. */
typedef struct {
    int32_t line, start, end;
} Span;

/* One object after another is drawn on a sheet of an image's size. */
typedef struct {
    int height, width;
    List columns, rows; /* of spans */
    List crossings;
    Buffer depths;
} Sheet;

/* These add to the object's columns. They return false if what they are given is not sound. */
bool draw_runs(Sheet *sheet, const uint8_t *text, int64_t length);
bool draw_polygon(Sheet *sheet, const int32_t *points, int64_t count);

/* Makes rows of the columns, which it clears for the next object. False if memory ran out. */
bool turn_into_rows(Sheet *sheet);

void release_sheet(Sheet *sheet);

/* Where the words from `start` on first differ from that one, or else `end`. */
INLINE int end_of_run(const void *words, int start, int end) {
    enum { WORD = 4, AT_ONCE = 8 };
    const char *bytes = words;
    int x = start;
    while (x + AT_ONCE < end &&
           !__builtin_memcmp(bytes + x * WORD, bytes + (x + 1) * WORD, AT_ONCE * WORD)) {
        x += AT_ONCE;
    }
    while (x + 1 < end && !__builtin_memcmp(bytes + x * WORD, bytes + (x + 1) * WORD, WORD)) x++;
    return x + 1;
}
