/* The tasks of the TensorFlow operation that are about regions. `regions.py` lists their inputs. */
#include "regions.h"
#include "tensorflow_op.h"

const char *find_regions(Call *call) {
    int64_t shape[2];
    Column sizes = values_of(call, FIRST_INPUT, TF_INT32);
    Column lengths = array_of(call, FIRST_INPUT + 1, TF_INT32, 2, shape);
    int64_t count = shape[0], slots = shape[1], pixels = 0;
    Column text = values_of(call, FIRST_INPUT + 2, TF_UINT8);
    Column polygons = array_of(call, FIRST_INPUT + 3, TF_INT32, 2, shape);
    bool are_there = lengths.length >= 0 && text.length >= 0 && polygons.length >= 0;
    if (!are_there || sizes.length != 2 * count || shape[0] != count) return MISMATCH;
    for (const int32_t *size = sizes.data; size < sizes.data + sizes.length; size += 2) {
        if (size[0] < 1 || size[1] < 1 || pixels > 1LL << 48) return MISMATCH;
        pixels += (int64_t)size[0] * size[1];
    }
    Outlines outlines = {count,       slots,         sizes.data, lengths.data, (uint8_t *)text.data,
                         text.length, polygons.data, shape[1]};
    Members members;
    float *maps = ka_take(pixels * sizeof *maps);
    const char *error = maps ? ka_find_regions(&outlines, maps, &members) : NO_MEMORY;
    if (error) {
        ka_give_back(maps);
        return error;
    }
    set_output(call, 0, (int64_t[]){1, pixels}, 2, maps, pixels * sizeof *maps);
    set_output(call, 1, (int64_t[]){1, count, slots, members.length}, 4, members.lists,
               count * slots * members.length * sizeof *members.lists);
    return NULL;
}

const char *draw_objects(Call *call, bool as_masks) {
    int64_t sides[4], shape[3];
    Column maps = array_of(call, FIRST_INPUT, TF_FLOAT, 4, sides);
    Column lists = array_of(call, FIRST_INPUT + 1, TF_INT32, 3, shape);
    if (maps.length < 0 || lists.length < 0 || sides[0] != shape[0]) return MISMATCH;
    Image first = {(void *)maps.data, sides[1], sides[2], sides[3], FLOAT32};
    Members members = {(int32_t *)lists.data, shape[1], shape[2]};
    int64_t count = shape[0];
    int64_t result[] = {1, count, shape[1], as_masks ? sides[1] : MEASURES, sides[2]};
    size_t each = as_masks ? (size_t)sides[1] * sides[2] : MEASURES * sizeof(float);
    size_t bytes = count * shape[1] * each;
    void *data = ka_take(bytes);
    if (!data) return NO_MEMORY;
    const char *error = as_masks ? ka_paint_objects(&first, count, &members, data)
                                 : ka_measure_objects(&first, count, &members, data);
    if (error) ka_give_back(data);
    if (!error) set_output(call, 0, result, as_masks ? 5 : 4, data, bytes);
    return error;
}
