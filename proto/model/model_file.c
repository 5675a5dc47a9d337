#include "proto/model/model_file.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "kernels/gemm/gemm.h"
#include "kernels/ops/table.h"
#include "proto/model/input_types.h"
#include "proto/model/steps.h"

static const char format_key[] = "q8d_format";
static const char checksum_key[] = "q8d_checksum";
static const char *const text_keys[] = {
    "steps",         "inputs",      "outputs", "labels", Q8_TEXT_SETTINGS_KEY, Q8_INPUT_TYPES_KEY,
    Q8_WARNINGS_KEY, Q8_DROPPED_KEY};

enum { TILE_BYTES = 128 << 10, HASHED_BYTES_PER_NS = 4 };

typedef struct {
    XXH3_state_t state;
    char *digits;         /* receives the result */
    const char *expected; /* or NULL */
} checksum;

/* One tensor's part of a checksum. Tile 0 is its heading; the rest are runs of bytes or rows. */
typedef struct {
    checksum *sum;
    q8_named_tensor item;
    size_t unit_bytes, units, units_per_tile;
} tensor_part;

static void hash_size(checksum *sum, size_t size)
{
    unsigned char bytes[8];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (unsigned char)((uint64_t)size >> 8 * i);
    XXH3_128bits_update(&sum->state, bytes, sizeof bytes);
}

static void hash_text(checksum *sum, const char *text)
{
    hash_size(sum, strlen(text));
    XXH3_128bits_update(&sum->state, text, strlen(text));
}

static void hash_heading(checksum *sum, q8_named_tensor item)
{
    const q8_shape *shape = &item.tensor->shape;
    hash_text(sum, item.name);
    hash_text(sum, q8_dtype_name(item.tensor->dtype));
    hash_size(sum, (size_t)shape->rank);
    for (int axis = 0; axis < shape->rank; axis++)
        hash_size(sum, shape->dims[axis]);
}

static q8_status hash_tiles(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)err;
    const tensor_part *part = context;
    const q8_tensor *tensor = part->item.tensor;
    for (size_t tile = begin; tile < end; tile++) {
        if (tile == 0) {
            hash_heading(part->sum, part->item);
            continue;
        }
        const size_t first = (tile - 1) * part->units_per_tile;
        const size_t count = q8_min(part->units_per_tile, part->units - first);
        if (tensor->packed)
            q8_unpack_rows(tensor->packed, first, count, scratch);
        XXH3_128bits_update(&part->sum->state,
                            tensor->packed ? scratch : (const char *)tensor->data + first,
                            count * part->unit_bytes);
    }
    return Q8_OK;
}

static q8_status hash_tensor(q8_passes *passes, checksum *sum, q8_named_tensor item, q8_error *err)
{
    const size_t bytes = q8_tensor_bytes(item.tensor);
    const q8_packed *packed = item.tensor->packed;
    const size_t unit_bytes = packed && bytes ? q8_packed_row_bytes(packed) : 1;
    tensor_part part = {sum, item, unit_bytes, bytes / unit_bytes,
                        q8_ceil_div(TILE_BYTES, unit_bytes)};
    const q8_pass pass = {
        .run = hash_tiles,
        Q8_COPY_OF(part),
        .tiles = 1 + q8_ceil_div(part.units, part.units_per_tile),
        .cost_ns = bytes / HASHED_BYTES_PER_NS,
        .scratch_bytes = packed ? q8_min(bytes, part.units_per_tile * unit_bytes) : 0,
        .is_serial = true,
    };
    return q8_passes_add(passes, &pass, err);
}

static q8_status finish_checksum(void *context, q8_error *err)
{
    checksum *sum = context;
    const XXH128_hash_t hash = XXH3_128bits_digest(&sum->state);
    snprintf(sum->digits, Q8_CHECKSUM_DIGITS + 1, "%016" PRIx64 "%016" PRIx64,
             (uint64_t)hash.high64, (uint64_t)hash.low64);
    if (sum->expected && strcmp(sum->expected, sum->digits) != 0)
        return q8_fail(err, Q8_ECORRUPT,
                       "the model file is damaged or was edited: its checksum is %s, but it says "
                       "%.40s; to load an edited file, remove %s and %s from its metadata",
                       sum->digits, sum->expected, format_key, checksum_key);
    return Q8_OK;
}

static q8_status add_checksum(q8_passes *passes, const char *const *texts, q8_tensor_list tensors,
                              char *digits, const char *expected, q8_error *err)
{
    checksum *sum = q8_alloc(passes->arena, sizeof *sum, err);
    Q8_TRY_ALLOC(sum, err);
    *sum = (checksum){.digits = digits, .expected = expected};
    XXH3_128bits_reset(&sum->state);
    for (size_t i = 0; i < Q8_HASHED_TEXTS; i++) {
        if (i < Q8_TEXT_TASK || *texts[i])
            hash_text(sum, texts[i]);
    }
    q8_tensor_list in_file;
    Q8_TRY(q8_detach_qparams(passes->arena, tensors, &in_file, err));
    for (size_t i = 0; i < in_file.count; i++)
        Q8_TRY(hash_tensor(passes, sum, in_file.items[i], err));
    return q8_passes_then(passes, finish_checksum, sum, err);
}

q8_status q8_model_set_checksum(q8_passes *passes, q8_model *model, q8_error *err)
{
    return add_checksum(passes, model->texts, model->tensors, model->checksum, NULL, err);
}

static bool is_in_first_format(const q8_step *step)
{
    const char *activation = q8_word_name(q8_activation_words, q8_step_word(step, "activation"));
    const q8_op_def *as_step = q8_op_find(activation); /* NULL for "none" */
    return q8_op_is_in_first_release(step->op) && !q8_step_gives(step, "precision") &&
           !q8_step_gives(step, "residual") && (!as_step || q8_op_is_in_first_release(as_step));
}

/* The oldest format that can hold the model, so that older replicas read whatever they can run. */
static const char *format_of(const q8_model *model)
{
    bool is_first = !model->text && !*model->texts[Q8_TEXT_TYPES];
    for (size_t i = 0; i < model->tensors.count; i++)
        is_first &= model->tensors.items[i].tensor->precision == Q8_PRECISION_INT8;
    for (size_t i = 0; i < model->graph.step_count; i++)
        is_first &= is_in_first_format(&model->graph.steps[i]);
    return is_first ? "1" : "2";
}

q8_status q8_model_file_write(q8_passes *passes, const q8_model *model, q8_output *out,
                              q8_error *err)
{
    q8_metadata metadata[2 + Q8_LENGTH(text_keys)] = {{format_key, format_of(model)},
                                                      {checksum_key, model->checksum}};
    size_t count = 2;
    for (size_t i = 0; i < Q8_LENGTH(text_keys); i++) {
        if (*model->texts[i])
            metadata[count++] = (q8_metadata){text_keys[i], model->texts[i]};
    }
    return q8_write_safetensors(passes, out, model->tensors, metadata, count, err);
}

bool q8_is_model_file(const q8_body *body)
{
    return q8_value_member(&body->metadata, format_key) ||
           q8_value_member(&body->metadata, checksum_key);
}

bool q8_model_file_keeps_floats(const q8_body *body)
{
    const q8_value *format = q8_value_member(&body->metadata, format_key);
    return format && strcmp(format->string, "1") != 0;
}

q8_status q8_model_file_check_format(const q8_body *body, const q8_model *model, q8_error *err)
{
    if (q8_model_file_keeps_floats(body) || strcmp(format_of(model), "1") == 0)
        return Q8_OK;
    return q8_fail(err, Q8_ECORRUPT,
                   "the model file is damaged or was edited: it says %s 1, but what it holds needs "
                   "%s; for a file in format 1, convert the model again in int8",
                   format_key, format_of(model));
}

static q8_status read_metadata(const q8_body *body, const char *key, const char **text,
                               q8_error *err)
{
    const q8_value *member = q8_value_member(&body->metadata, key);
    if (!member)
        return q8_fail(err, Q8_ECORRUPT, "the model file is damaged: its metadata lacks '%s'", key);
    *text = member->string;
    return Q8_OK;
}

/* The file's own text is hashed, so that it stays valid if a release prints steps differently. */
q8_status q8_model_file_verify(q8_passes *passes, const q8_body *body, q8_error *err)
{
    if (!q8_is_model_file(body))
        return Q8_OK;
    const char *version;
    Q8_TRY(read_metadata(body, format_key, &version, err));
    if (strcmp(version, "1") != 0 && strcmp(version, "2") != 0)
        return q8_fail(
            err, Q8_EFORMAT,
            "the model file has %s '%.20s', and this q8d reads 1 and 2; it needs a newer q8d",
            format_key, version);

    const char *texts[Q8_HASHED_TEXTS];
    for (size_t i = 0; i < Q8_HASHED_TEXTS; i++) {
        texts[i] = "";
        if (i < Q8_TEXT_TASK || q8_value_member(&body->metadata, text_keys[i]))
            Q8_TRY(read_metadata(body, text_keys[i], &texts[i], err));
    }
    char *digits = q8_alloc(passes->arena, Q8_CHECKSUM_DIGITS + 1, err);
    q8_tensor_list tensors = {
        q8_alloc(passes->arena, body->root.count * sizeof(q8_named_tensor), err), body->root.count};
    Q8_TRY_ALLOC(digits && tensors.items, err);
    const char *expected = NULL;
    Q8_TRY(read_metadata(body, checksum_key, &expected, err));
    for (size_t i = 0; i < tensors.count; i++) {
        const q8_value *value = &body->root.items[i];
        tensors.items[i].name = value->key;
        Q8_TRY(q8_read_tensor(passes, value, (q8_tensor_reading){0}, value->key,
                              &tensors.items[i].tensor, err));
    }
    return add_checksum(passes, texts, tensors, digits, expected, err);
}
