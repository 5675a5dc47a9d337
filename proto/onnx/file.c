/*
 * protobuf-c parses a message in one go and copies all of its bytes. So the fields of the model and
 * of its graph are found here, and it gets one node or port at a time, and tensors without their
 * data.
 */
#include "proto/onnx/file.h"

#include "kernels/base/names.h"
#include "proto/base/text.h"
#include "proto/onnx/onnx.h"

/* Field numbers. */
enum { MODEL_GRAPH = 7, MODEL_OPSET = 8 };
enum { GRAPH_NODE = 1, GRAPH_INITIALIZER = 5, GRAPH_INPUT = 11, GRAPH_OUTPUT = 12 };
enum { TENSOR_RAW_DATA = 9 };

enum { MAX_MESSAGES = 1 << 16, MAX_NAME_BYTES = 1024, INCREMENT_BYTES = 16 << 10 };

q8_onnx_domain q8_onnx_domain_named(const char *name)
{
    static const char *const names[Q8_ONNX_DOMAINS] = {"ai.onnx", "ai.onnx.ml", "com.microsoft"};
    q8_onnx_domain domain = Q8_ONNX_STANDARD;
    while (*name && domain < Q8_ONNX_DOMAINS && strcmp(name, names[domain]) != 0)
        domain++;
    return domain;
}

const q8_element *q8_onnx_element(int64_t code)
{
    static const char *const names[] = {
        [1] = "F32",  [2] = "U8",   [3] = "I8",   [4] = "U16",  [5] = "I16",
        [6] = "I32",  [7] = "I64",  [9] = "BOOL", [10] = "F16", [11] = "F64",
        [12] = "U32", [13] = "U64", [16] = "BF16"};
    const bool is_known = code >= 0 && code < (int64_t)Q8_LENGTH(names) && names[code];
    return is_known ? q8_element_from_safetensors(names[code]) : NULL;
}

const char *q8_onnx_external_entry(const q8_onnx_tensor *tensor, const char *key)
{
    const Q8Onnx__Tensor *fields = tensor->fields;
    for (size_t i = 0; fields->is_external && i < fields->n_external; i++) {
        if (strcmp(fields->external[i]->key, key) == 0)
            return fields->external[i]->value;
    }
    return NULL;
}

/* ---- Fields ---- */

static q8_status damaged(q8_error *err)
{
    return q8_fail(err, Q8_EMALFORMED,
                   "the ONNX file is cut off or damaged; if curl sent it, use -T or --data-binary");
}

static bool take_bytes(q8_bytes *rest, uint64_t size, q8_bytes *taken)
{
    if (size > rest->size)
        return false;
    *taken = (q8_bytes){rest->data, size};
    *rest = (q8_bytes){(const char *)rest->data + size, rest->size - size};
    return true;
}

static bool take_varint(q8_bytes *rest, uint64_t *number)
{
    *number = 0;
    q8_bytes taken;
    for (unsigned shift = 0; shift < 64 && take_bytes(rest, 1, &taken); shift += 7) {
        const uint64_t byte = q8_load(taken.data, 1);
        *number |= (byte & 0x7F) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

/* `*number` is 0 for a field that holds no message and no bytes. */
static bool take_field(q8_bytes *rest, uint64_t *number, q8_bytes *content)
{
    enum { VARINT = 0, EIGHT_BYTES = 1, SIZED = 2, FOUR_BYTES = 5 };
    uint64_t tag;
    uint64_t size;
    if (!take_varint(rest, &tag))
        return false;
    *number = (tag & 7) == SIZED ? tag >> 3 : 0;
    switch (tag & 7) {
    case VARINT:
        return take_varint(rest, &size);
    case EIGHT_BYTES:
        return take_bytes(rest, 8, content);
    case SIZED:
        return take_varint(rest, &size) && take_bytes(rest, size, content);
    case FOUR_BYTES:
        return take_bytes(rest, 4, content);
    default:
        return false;
    }
}

/* ---- Messages ---- */

typedef struct {
    q8_arena *arena;
    q8_error failure;
} allocation;

static void *allocate(void *context, size_t size)
{
    allocation *self = context;
    return q8_alloc(self->arena, size, &self->failure);
}

static void release(void *context, void *pointer)
{
    q8_drop(((allocation *)context)->arena, pointer);
}

static const void *unpack(q8_arena *arena, const ProtobufCMessageDescriptor *kind, q8_bytes bytes,
                          q8_error *err)
{
    allocation state = {.arena = arena};
    ProtobufCAllocator allocator = {allocate, release, &state};
    const void *message = protobuf_c_message_unpack(kind, &allocator, bytes.size, bytes.data);
    if (state.failure.status != Q8_OK) {
        *err = state.failure;
        return NULL;
    }
    if (!message)
        damaged(err);
    return message;
}

static q8_status check_name(const char *name, q8_error *err)
{
    if (strlen(name) > MAX_NAME_BYTES || !q8_is_utf8(name))
        return q8_fail(err, Q8_EMALFORMED,
                       "a name in the ONNX file is not UTF-8, or has more than %d bytes",
                       MAX_NAME_BYTES);
    return Q8_OK;
}

q8_status q8_onnx_read_tensor(q8_arena *arena, q8_bytes bytes, q8_onnx_tensor *tensor,
                              q8_error *err)
{
    *tensor = (q8_onnx_tensor){0};
    size_t before = 0;
    q8_bytes rest = bytes;
    while (rest.size && !tensor->raw.data) {
        uint64_t number;
        q8_bytes content;
        before = bytes.size - rest.size;
        if (!take_field(&rest, &number, &content))
            return damaged(err);
        if (number == TENSOR_RAW_DATA)
            tensor->raw = content;
    }
    if (tensor->raw.data) {
        char *others = q8_alloc(arena, before + rest.size, err);
        Q8_TRY_ALLOC(others, err);
        memcpy(others, bytes.data, before);
        memcpy(others + before, rest.data, rest.size);
        bytes = (q8_bytes){others, before + rest.size};
    }
    tensor->fields = unpack(arena, &q8_onnx__tensor__descriptor, bytes, err);
    return tensor->fields ? check_name(tensor->fields->name, err) : q8_failure(err);
}

/* ---- The file ---- */

typedef struct {
    q8_arena *arena;
    q8_onnx_file *file;
    q8_bytes model, graph; /* what is left of each */
} reader;

static q8_status append(const reader *r, q8_onnx_messages *list, const void *message, q8_error *err)
{
    if (list->count == MAX_MESSAGES)
        return q8_fail(err, Q8_EFORMAT, "the ONNX file has more than %d nodes or tensors",
                       MAX_MESSAGES);
    list->items = q8_grow(r->arena, list->items, list->count, &list->capacity, sizeof message, err);
    Q8_TRY_ALLOC(list->items, err);
    list->items[list->count++] = message;
    return Q8_OK;
}

static q8_status read_node(const reader *r, q8_bytes bytes, q8_error *err)
{
    const Q8Onnx__Node *node = unpack(r->arena, &q8_onnx__node__descriptor, bytes, err);
    Q8_TRY_ALLOC(node, err);
    Q8_TRY(check_name(node->name, err));
    Q8_TRY(check_name(node->op, err));
    Q8_TRY(check_name(node->domain, err));
    for (size_t i = 0; i < node->n_inputs; i++)
        Q8_TRY(check_name(node->inputs[i], err));
    for (size_t i = 0; i < node->n_outputs; i++)
        Q8_TRY(check_name(node->outputs[i], err));
    return append(r, &r->file->nodes, node, err);
}

static q8_status read_initializer(const reader *r, q8_bytes bytes, q8_error *err)
{
    q8_onnx_tensor *tensor = q8_alloc(r->arena, sizeof *tensor, err);
    Q8_TRY_ALLOC(tensor, err);
    Q8_TRY(q8_onnx_read_tensor(r->arena, bytes, tensor, err));
    return append(r, &r->file->initializers, tensor, err);
}

static q8_status read_port(const reader *r, q8_bytes bytes, q8_onnx_messages *list, q8_error *err)
{
    const Q8Onnx__Port *port = unpack(r->arena, &q8_onnx__port__descriptor, bytes, err);
    Q8_TRY_ALLOC(port, err);
    Q8_TRY(check_name(port->name, err));
    return append(r, list, port, err);
}

static q8_status read_opset(const reader *r, q8_bytes bytes, q8_error *err)
{
    const Q8Onnx__Opset *opset = unpack(r->arena, &q8_onnx__opset__descriptor, bytes, err);
    Q8_TRY_ALLOC(opset, err);
    const q8_onnx_domain domain = q8_onnx_domain_named(opset->domain);
    if (domain != Q8_ONNX_DOMAINS)
        r->file->opsets[domain] = opset->version;
    return Q8_OK;
}

static q8_status read_field(reader *r, q8_error *err)
{
    const bool is_in_graph = r->graph.size > 0;
    uint64_t number;
    q8_bytes content = {0};
    if (!take_field(is_in_graph ? &r->graph : &r->model, &number, &content))
        return damaged(err);
    if (!is_in_graph) {
        if (number == MODEL_GRAPH)
            r->graph = content;
        return number == MODEL_OPSET ? read_opset(r, content, err) : Q8_OK;
    }
    switch (number) {
    case GRAPH_NODE:
        return read_node(r, content, err);
    case GRAPH_INITIALIZER:
        return read_initializer(r, content, err);
    case GRAPH_INPUT:
        return read_port(r, content, &r->file->inputs, err);
    case GRAPH_OUTPUT:
        return read_port(r, content, &r->file->outputs, err);
    default:
        return Q8_OK;
    }
}

static size_t bytes_left(const reader *r)
{
    return r->model.size + r->graph.size;
}

static q8_status read_some(void *context, bool *is_done, q8_error *err)
{
    reader *r = context;
    for (const size_t start = bytes_left(r);
         bytes_left(r) && start - bytes_left(r) < INCREMENT_BYTES;)
        Q8_TRY(read_field(r, err));
    *is_done = bytes_left(r) == 0;
    return Q8_OK;
}

q8_status q8_onnx_read_file(q8_passes *passes, q8_bytes bytes, q8_onnx_file *file, q8_error *err)
{
    *file = (q8_onnx_file){0};
    reader *r = q8_alloc(passes->arena, sizeof *r, err);
    Q8_TRY_ALLOC(r, err);
    *r = (reader){.arena = passes->arena, .file = file, .model = bytes};
    const q8_incremental task = {read_some, NULL, r, bytes.size / INCREMENT_BYTES + 1};
    return q8_run_increments(passes, task, err);
}

q8_status q8_onnx_list_data_files(q8_arena *arena, q8_bytes file, q8_onnx_data_files *files,
                                  q8_error *err)
{
    q8_passes passes = {.arena = arena};
    q8_onnx_file parsed;
    Q8_TRY(q8_onnx_read_file(&passes, file, &parsed, err));
    Q8_TRY(q8_passes_finish(&passes, err));
    const size_t count = parsed.initializers.count;
    *files = (q8_onnx_data_files){q8_alloc_zeroed(arena, count, sizeof *files->items, err), 0};
    Q8_TRY_ALLOC(files->items, err);
    q8_names seen = {.arena = arena};
    for (size_t i = 0; i < count; i++) {
        const char *name = q8_onnx_external_entry(parsed.initializers.items[i], "location");
        if (!name || q8_names_get(&seen, name) != Q8_NONE)
            continue;
        Q8_TRY(q8_names_set(&seen, name, i, err));
        files->items[files->count++].name = name;
    }
    return Q8_OK;
}
