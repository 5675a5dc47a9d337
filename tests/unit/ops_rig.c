#include "ops_rig.h"

#include <string.h>

q8_arena rig_arena;
static uint64_t random_state = 1;

void rig_release(void)
{
    q8_arena_release(&rig_arena);
}

Suite *rig_suite(const char *name, TCase **tests)
{
    Suite *suite = suite_create(name);
    *tests = tcase_create(name);
    tcase_add_checked_fixture(*tests, NULL, rig_release);
    suite_add_tcase(suite, *tests);
    return suite;
}

/* Filled with a different junk each time, so that a byte that is never written shows. */
static void *junk(size_t bytes)
{
    q8_error err;
    void *memory = q8_alloc(&rig_arena, bytes, &err);
    ck_assert_msg(memory, "%s", err.message);
    return memset(memory, (int)(next_random(&random_state) & 0xFF), bytes);
}

static void *copy_of(const void *bytes, size_t size)
{
    return memcpy(junk(size), bytes, size);
}

static size_t below(size_t limit)
{
    return next_random(&random_state) % limit;
}

q8_tensor *spec(q8_dtype dtype, q8_shape shape)
{
    return copy_of(&(q8_tensor){.dtype = dtype, .shape = shape}, sizeof(q8_tensor));
}

q8_tensor *noise(q8_dtype dtype, q8_shape shape)
{
    q8_tensor *tensor = spec(dtype, shape);
    const size_t count = q8_shape_count(&shape);
    tensor->data = junk(q8_tensor_bytes(tensor));
    for (size_t i = 0; i < count; i++) {
        if (dtype == Q8_FLOAT32)
            ((float *)tensor->data)[i] = (float)below(40001) / 10000 - 2;
        else if (dtype == Q8_INT32)
            ((int32_t *)tensor->data)[i] = (int32_t)below(2001) - 1000;
        else
            ((uint8_t *)tensor->data)[i] = (uint8_t)below(256);
    }
    return tensor;
}

q8_tensor *positive(size_t count)
{
    q8_tensor *tensor = noise(Q8_FLOAT32, SHAPE(count));
    for (size_t i = 0; i < count; i++)
        ((float *)tensor->data)[i] = (float)(below(1000) + 100) / 30000;
    return tensor;
}

q8_tensor *indices_below(size_t count, size_t limit)
{
    q8_tensor *tensor = noise(Q8_INT32, SHAPE(count));
    for (size_t i = 0; i < count; i++)
        ((int32_t *)tensor->data)[i] = (int32_t)below(limit);
    return tensor;
}

q8_tensor *number(double value)
{
    q8_tensor *tensor = noise(Q8_FLOAT32, (q8_shape){0});
    *(float *)tensor->data = (float)value;
    return tensor;
}

q8_tensor *quantized(q8_tensor *tensor, int axis)
{
    const size_t count = axis == Q8_NO_AXIS ? 1 : tensor->shape.dims[axis];
    tensor->qparams =
        (q8_qparams){positive(count)->data, indices_below(count, 128)->data, count, count, axis};
    return tensor;
}

/* Marks a tensor that bind_call() is to pack. */
q8_tensor *packed(q8_tensor *tensor)
{
    q8_tensor *marked = copy_of(tensor, sizeof *tensor);
    marked->is_packed = true;
    return marked;
}

const q8_op_def *find_op(const char *name)
{
    const q8_op_def *const internal[] = {&q8_op_pack_weight, &q8_op_pack_filter, &q8_op_copy,
                                         q8_op_linear.with_ranking};
    for (size_t i = 0; i < Q8_LENGTH(internal); i++) {
        if (strcmp(internal[i]->name, name) == 0)
            return internal[i];
    }
    const q8_op_def *op = q8_op_find(name);
    ck_assert_msg(op, "no operator %s", name);
    return op;
}

int best_isa(void)
{
    int index = 0;
    while (q8_isa_usable(index + 1))
        index++;
    return index;
}

static const q8_tensor *pack_if_marked(const q8_tensor *tensor, int isa)
{
    if (!tensor || !tensor->is_packed)
        return tensor;
    q8_tensor plain = *tensor;
    plain.is_packed = false;
    const char *packer = plain.shape.rank > 2 ? "pack_filter" : "pack_weight";
    return run(&REQUEST(packer, ARG("weight", &plain)), (run_style){.isa = isa})->outputs[0];
}

q8_node *bind_call(const request *what, int isa)
{
    q8_node *node = junk(sizeof *node);
    *node = (q8_node){.op = what->op, .isa = q8_isa_usable(isa), .arena = &rig_arena};
    node->nonfinite_rows = memset(junk(sizeof(atomic_size_t)), 0, sizeof(atomic_size_t));
    const q8_tensor **list = junk(Q8_MAX_ARGS * sizeof(q8_tensor *));
    for (const named_arg *given = what->args; given->name; given++) {
        const int index = q8_op_arg_index(what->op, given->name);
        ck_assert_msg(index >= 0, "%s has no argument %s", what->op->name, given->name);
        const q8_arg_def *def = &what->op->args[index];
        q8_arg *arg = &node->args[index];
        q8_error err;
        arg->is_given = true;
        if (def->kind == Q8_ARG_WORD) {
            ck_assert_int_eq(q8_word_parse(def->words, given->word, &arg->word, &err), Q8_OK);
        } else if (def->kind == Q8_ARG_TENSORS) {
            list[arg->count++] = pack_if_marked(given->tensor, isa);
            arg->tensors = list;
        } else {
            arg->tensor = pack_if_marked(given->tensor, isa);
        }
    }
    return node;
}

typedef struct {
    struct {
        q8_tensor *shown;
        const q8_tensor *real;
    } items[2 * Q8_MAX_ARGS];
    size_t count;
} held_back;

static void hold_back(held_back *held, const q8_tensor **tensor)
{
    if (!*tensor)
        return;
    q8_tensor *shown = copy_of(*tensor, sizeof *shown);
    shown->data = NULL;
    shown->packed = NULL;
    shown->qparams.scale = NULL;
    shown->qparams.zero_point = NULL;
    held->items[held->count].shown = shown;
    held->items[held->count++].real = *tensor;
    *tensor = shown;
}

static q8_status plan_deferred(q8_node *node, q8_error *err)
{
    held_back held = {0};
    for (int i = 0; node->op->args[i].name; i++) {
        q8_arg *arg = &node->args[i];
        if (node->op->args[i].kind != Q8_ARG_SIZES)
            hold_back(&held, &arg->tensor);
        for (size_t item = 0; item < arg->count; item++)
            hold_back(&held, (const q8_tensor **)&arg->tensors[item]);
    }
    Q8_TRY(q8_op_plan(node, err));
    for (size_t i = 0; i < held.count; i++)
        *held.items[i].shown = *held.items[i].real;
    return Q8_OK;
}

/* Halves the tiles at a random place until `depth` runs out. */
static q8_status run_scattered(const q8_pass *pass, size_t begin, size_t end, int depth,
                               void *scratch, q8_error *err)
{
    if (depth == 0 || end - begin == 1) {
        memset(scratch, (int)below(256), pass->scratch_bytes);
        return pass->run(pass->context, begin, end, scratch, err);
    }
    const size_t cuts[] = {begin, begin + 1 + below(end - begin - 1), end};
    const size_t first = pass->is_serial ? 0 : below(2);
    Q8_TRY(run_scattered(pass, cuts[first], cuts[first + 1], depth - 1, scratch, err));
    return run_scattered(pass, cuts[1 - first], cuts[2 - first], depth - 1, scratch, err);
}

q8_status try_run(const request *what, run_style style, q8_node **out, q8_error *err)
{
    q8_node *node = *out = bind_call(what, style.isa);
    Q8_TRY(style.defers ? plan_deferred(node, err) : q8_op_plan(node, err));
    for (const q8_buffer *buffer = node->buffers; buffer; buffer = buffer->next) {
        void *memory = junk(q8_max(buffer->bytes, Q8_ALIGNMENT));
        memcpy(buffer->address, &memory, sizeof memory);
    }
    for (const q8_pass *pass = node->passes.current; pass; pass = pass->next) {
        void *scratch = junk(pass->scratch_bytes);
        Q8_TRY(run_scattered(pass, 0, pass->tiles, style.scatters ? 5 : 0, scratch, err));
    }
    return Q8_OK;
}

q8_node *run(const request *what, run_style style)
{
    q8_node *node;
    q8_error err;
    ck_assert_msg(try_run(what, style, &node, &err) == Q8_OK, "%s: %s", what->op->name,
                  err.message);
    return node;
}

static bool same_bytes(const void *a, const void *b, size_t size)
{
    return size == 0 || memcmp(a, b, size) == 0;
}

void assert_same_tensor(const q8_tensor *a, const q8_tensor *b, const char *what)
{
    ck_assert_msg(!a == !b, "%s: one tensor is missing", what);
    if (!a || !b)
        return;
    const q8_qparams *p = &a->qparams;
    const q8_qparams *q = &b->qparams;
    ck_assert_msg(a->dtype == b->dtype && q8_shape_equal(&a->shape, &b->shape),
                  "%s: the types or shapes differ", what);
    ck_assert_msg(same_bytes(a->data, b->data, q8_tensor_bytes(a)), "%s %s: the elements differ",
                  what, q8_shape_print(&a->shape).text);
    ck_assert_msg(
        p->scale_count == q->scale_count && p->zero_point_count == q->zero_point_count &&
            same_bytes(p->scale, q->scale, p->scale_count * sizeof(float)) &&
            same_bytes(p->zero_point, q->zero_point, p->zero_point_count * sizeof(int32_t)),
        "%s: the parameters differ", what);
}

void assert_same_results(const q8_node *a, const q8_node *b)
{
    for (int i = 0; i < Q8_MAX_OUTPUTS; i++)
        assert_same_tensor(a->outputs[i], b->outputs[i], a->op->name);
    for (int i = 0; i < Q8_MAX_SIDE_OUTPUTS; i++)
        assert_same_tensor(a->side_outputs[i].tensor, b->side_outputs[i].tensor, a->op->name);
    ck_assert_uint_eq(*a->nonfinite_rows, *b->nonfinite_rows);
}
