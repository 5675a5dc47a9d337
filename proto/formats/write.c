/* Writing the binary formats. */
#include "proto/formats/write.h"

#include <string.h>

#include "kernels/gemm/gemm.h"
#include "proto/base/element.h"
#include "proto/base/slicing.h"
#include "proto/base/text.h"
#include "proto/formats/files.h"
#include "proto/formats/writers.h"
#include "proto/json/print.h"

enum {
    UNPACK_TILE_BYTES = 128 << 10,
    NPY_ALIGNMENT = 64,
    SAFETENSORS_ALIGNMENT = 8,
    LARGEST_COPY = 64 << 10,     /* that an output makes of borrowed bytes, or an arena rounds up */
    BOOKKEEPING_BYTES = 20 << 10 /* headers, chunks and passes */
};

size_t q8_write_bound(q8_format format, const q8_tensor *tensor)
{
    const q8_qparams *params = &tensor->qparams;
    const size_t bytes = q8_tensor_bytes(tensor);
    const size_t parameter_bytes =
        q8_size_mul(q8_size_add(params->scale_count, params->zero_point_count), 4);
    const size_t text = format == Q8_FORMAT_JSON ? q8_json_text_bound(tensor) : 0;
    const size_t written = q8_size_add(text, q8_size_add(bytes, parameter_bytes));
    const size_t overhead = 4 * q8_min(written, LARGEST_COPY) + BOOKKEEPING_BYTES;
    return q8_size_add(q8_size_add(text, tensor->packed ? bytes : 0), overhead);
}

typedef struct {
    const q8_packed *packed;
    char *out;
    size_t tile_rows;
} unpacking;

static q8_status unpack_tiles(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    const unpacking *self = context;
    const size_t first = begin * self->tile_rows;
    const size_t stop = q8_min(end * self->tile_rows, q8_packed_rows(self->packed));
    q8_unpack_rows(self->packed, first, stop - first,
                   self->out + first * q8_packed_row_bytes(self->packed));
    return Q8_OK;
}

q8_status q8_tensor_elements(q8_passes *passes, const q8_tensor *tensor, const void **elements,
                             q8_error *err)
{
    const size_t count = q8_tensor_count(tensor);
    *elements = tensor->data;
    if (!tensor->packed || !count)
        return Q8_OK;
    unpacking self = {tensor->packed, q8_alloc(passes->arena, q8_tensor_bytes(tensor), err),
                      q8_ceil_div(UNPACK_TILE_BYTES, q8_packed_row_bytes(tensor->packed))};
    Q8_TRY_ALLOC(self.out, err);
    *elements = self.out;
    const q8_pass pass = {.run = unpack_tiles,
                          Q8_COPY_OF(self),
                          .tiles = q8_ceil_div(q8_packed_rows(self.packed), self.tile_rows),
                          .cost_ns = count};
    return q8_passes_run_or_add(passes, &pass, count <= Q8_SMALL_TENSOR, err);
}

q8_status q8_write_raw(q8_passes *passes, q8_output *out, const q8_tensor *tensor, q8_error *err)
{
    const void *elements = NULL;
    const size_t size = q8_tensor_bytes(tensor);
    Q8_TRY(q8_tensor_elements(passes, tensor, &elements, err));
    if (tensor->packed && size > Q8_SMALL_TENSOR) { /* not there yet, so it must not be copied */
        q8_chunk *chunk = q8_output_chunks(out, 1);
        if (chunk)
            *chunk = (q8_chunk){.data = elements, .size = size};
    } else {
        q8_output_borrow(out, elements, size);
    }
    return q8_output_status(out, err);
}

q8_status q8_write_npy(q8_passes *passes, q8_output *out, const q8_tensor *tensor, q8_error *err)
{
    enum { LENGTH_AT = sizeof Q8_NPY_MAGIC + 1, TEXT_AT = LENGTH_AT + 2 };
    const q8_element *element = q8_element_of(tensor->dtype);
    const q8_shape *shape = &tensor->shape;
    char header[3 * NPY_ALIGNMENT + Q8_MAX_RANK * Q8_LONGEST_SIZE] = Q8_NPY_MAGIC "\1";
    char *at = stpcpy(header + TEXT_AT, element->size == 1 ? "{'descr': '|" : "{'descr': '<");
    at = stpcpy(stpcpy(at, element->npy_code), "', 'fortran_order': False, 'shape': (");
    at = q8_print_dims(at, shape, ", ");
    at = stpcpy(at, shape->rank == 1 ? ",), }" : "), }");
    const size_t size = q8_round_up((size_t)(at - header) + 1, NPY_ALIGNMENT);
    memset(at, ' ', (size_t)(header + size - at));
    header[size - 1] = '\n';
    memcpy(header + LENGTH_AT, &(uint16_t){(uint16_t)(size - TEXT_AT)}, sizeof(uint16_t));
    q8_output_bytes(out, header, size);
    return q8_write_raw(passes, out, tensor, err);
}

static void write_header(q8_output *out, q8_tensor_list tensors, const q8_metadata *metadata,
                         size_t metadata_count)
{
    q8_json json = {.out = out, .is_compact = true};
    q8_json_object(&json, NULL);
    if (metadata_count) {
        q8_json_object(&json, Q8_SAFETENSORS_METADATA);
        for (size_t i = 0; i < metadata_count; i++)
            q8_json_string(&json, metadata[i].key, metadata[i].value);
        q8_json_close(&json);
    }
    for (size_t i = 0, offset = 0; i < tensors.count; i++) {
        const q8_tensor *tensor = tensors.items[i].tensor;
        const q8_shape offsets = {2, {offset, offset + q8_tensor_bytes(tensor)}};
        q8_json_object(&json, tensors.items[i].name);
        q8_json_string(&json, "dtype", q8_element_of(tensor->dtype)->safetensors);
        q8_json_shape(&json, "shape", &tensor->shape, 0);
        q8_json_shape(&json, "data_offsets", &offsets, 0);
        q8_json_close(&json);
        offset = offsets.dims[1];
    }
    q8_json_close(&json);
}

/* These are the only names that would not be read back as they are. */
static q8_status check_name(const char *name, q8_error *err)
{
    if (strcmp(name, Q8_SAFETENSORS_METADATA) == 0)
        return q8_fail(err, Q8_EINVAL, "safetensors cannot hold a tensor named '%s'", name);
    if (!q8_is_utf8(name))
        return q8_fail(
            err, Q8_EINVAL,
            "safetensors cannot hold a name that is not UTF-8; if it is a file's, rename the file");
    return Q8_OK;
}

/* Lists the tensors in the order of their data: by name, those of four bytes an element first. */
static q8_status order_tensors(q8_arena *arena, q8_tensor_list tensors, q8_tensor_list *out,
                               q8_error *err)
{
    Q8_TRY(q8_detach_qparams(arena, tensors, &tensors, err));
    *out = (q8_tensor_list){q8_alloc_zeroed(arena, tensors.count, sizeof *out->items, err), 0};
    Q8_TRY_ALLOC(out->items, err);
    for (size_t size = 4; size; size /= 4)
        for (size_t i = 0; i < tensors.count; i++)
            if (q8_dtype_size(tensors.items[i].tensor->dtype) == size)
                out->items[out->count++] = tensors.items[i];
    for (size_t i = 0; i < out->count; i++)
        Q8_TRY(check_name(out->items[i].name, err));
    return Q8_OK;
}

q8_status q8_write_safetensors(q8_passes *passes, q8_output *out, q8_tensor_list tensors,
                               const q8_metadata *metadata, size_t metadata_count, q8_error *err)
{
    Q8_TRY(order_tensors(passes->arena, tensors, &tensors, err));
    q8_output header = {.arena = out->arena};
    write_header(&header, tensors, metadata, metadata_count);
    q8_output_bytes(&header, "       ", -q8_output_size(&header) % SAFETENSORS_ALIGNMENT);
    Q8_TRY(q8_output_status(&header, err));

    q8_output_bytes(out, &(uint64_t){q8_output_size(&header)}, Q8_SAFETENSORS_LENGTH_BYTES);
    q8_output_append(out, &header);
    for (size_t i = 0; i < tensors.count; i++)
        Q8_TRY(q8_write_raw(passes, out, tensors.items[i].tensor, err));
    return q8_output_status(out, err);
}
