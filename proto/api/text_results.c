#include "proto/api/text_results.h"

#include "kernels/ops/table.h"

enum { COPIED_BYTES_PER_NS = 10 };

/* Adds the passes of one operator, and gives its last output. `k` is NULL but for top_k. */
static q8_status apply(q8_call *call, const q8_op_def *op, const q8_tensor *input,
                       const q8_tensor *k, const q8_tensor **output, q8_error *err)
{
    q8_arena *arena = call->passes->arena;
    struct {
        q8_graph graph;
        q8_plan plan;
        q8_tensor input;
        const q8_tensor *inputs[1];
    } *run = q8_alloc_zeroed(arena, 1, sizeof *run, err);
    Q8_TRY_ALLOC(run, err);
    run->input = *input;
    run->inputs[0] = &run->input;
    q8_graph *graph = &run->graph;
    graph->arena = arena;

    size_t slot;
    q8_step step = {.op = op, .error_prefix = op->name};
    Q8_TRY(q8_graph_add_slot(graph, (q8_slot){.name = "input", .kind = Q8_SLOT_INPUT}, &slot, err));
    Q8_TRY(q8_graph_bind(graph, q8_step_operand(&step, "input"), slot, err));
    if (k)
        Q8_TRY(q8_graph_set_argument(graph, &step, "k", k, err));
    Q8_TRY(q8_graph_add_step(graph, &step, NULL, err));
    slot = step.results[q8_op_output_count(op) - 1];
    Q8_TRY(q8_graph_list_slot(graph, &graph->outputs, slot, err));
    Q8_TRY(q8_plan_make(arena, &call->runtime->engine, graph, run->inputs, 1, &run->plan, err));
    *output = run->plan.values[slot];
    return q8_plan_start(&run->plan, call->passes, (q8_output_arenas){arena, arena}, err);
}

/* ---- Embeddings ---- */

q8_status q8_embeddings_decode(q8_call *call, const char *key, q8_embeddings *embeddings,
                               q8_error *err)
{
    const q8_value *root = &call->body.root;
    const size_t width = embeddings->dimensions = call->model->text->width;
    q8_text_list texts;
    Q8_TRY(q8_read_texts(call->passes->arena, root, key, q8_read_nonempty_text, &texts, err));
    Q8_TRY(q8_member_count(root, "dimensions", 1, width, &embeddings->dimensions, err));
    return q8_bind_texts(call, texts, (q8_text_list){0}, root, NULL, err);
}

size_t q8_embeddings_bound(const q8_call *call, const q8_embeddings *embeddings)
{
    return q8_size_mul(call->text_count, 2 * embeddings->dimensions * sizeof(float));
}

typedef struct {
    const q8_tensor *whole;
    q8_tensor kept;
} narrowing;

static q8_status copy_rows(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    const narrowing *self = context;
    const size_t width = self->whole->shape.dims[1];
    const size_t kept = self->kept.shape.dims[1];
    for (size_t row = begin; row < end; row++)
        memcpy((float *)self->kept.data + row * kept,
               (const float *)self->whole->data + row * width, kept * sizeof(float));
    return Q8_OK;
}

static q8_status narrow(q8_passes *passes, q8_embeddings *embeddings, q8_error *err)
{
    const size_t rows = embeddings->rows->shape.dims[0];
    narrowing *self = q8_alloc(passes->arena, sizeof *self, err);
    Q8_TRY_ALLOC(self, err);
    *self =
        (narrowing){embeddings->rows, {Q8_FLOAT32, .shape = {2, {rows, embeddings->dimensions}}}};
    const size_t bytes = q8_tensor_bytes(&self->kept);
    self->kept.data = q8_alloc(passes->arena, bytes, err);
    Q8_TRY_ALLOC(self->kept.data, err);
    embeddings->rows = &self->kept;
    const q8_pass pass = {
        .run = copy_rows, .context = self, .tiles = rows, .cost_ns = bytes / COPIED_BYTES_PER_NS};
    return q8_passes_add(passes, &pass, err);
}

q8_status q8_embeddings_make(q8_call *call, q8_embeddings *embeddings, q8_error *err)
{
    const q8_text_model *model = call->model->text;
    const bool is_cut = embeddings->dimensions < model->width;
    embeddings->rows = call->results.items[0].tensor;
    if (is_cut)
        Q8_TRY(narrow(call->passes, embeddings, err));
    /* Normalizing twice could change the last bits. */
    if (!embeddings->normalizes || (model->is_normalized && !is_cut))
        return Q8_OK;
    return apply(call, &q8_op_l2_normalize, embeddings->rows, NULL, &embeddings->rows, err);
}

/* ---- Scores ---- */

size_t q8_scores_bound(const q8_call *call, size_t text_bytes)
{
    enum { ITEM_BYTES = 128 }; /* its keys and numbers, and its share of the tensors */
    return q8_size_add(q8_size_mul(call->text_count, call->model->text->width * ITEM_BYTES),
                       q8_size_mul(text_bytes, Q8_LONGEST_ESCAPE));
}

/* It is the logits that are ranked, since the sigmoid rounds all large ones to 1. */
q8_status q8_scores_make(q8_call *call, q8_scores *scores, q8_error *err)
{
    q8_arena *arena = call->passes->arena;
    const q8_text_model *model = call->model->text;
    scores->values = call->results.items[0].tensor;
    q8_tensor logits = *scores->values;
    const bool has_rivals = model->width > 1 && !model->is_multi_label;
    if (!scores->is_raw)
        Q8_TRY(apply(call, has_rivals ? &q8_op_softmax : &q8_op_sigmoid, &logits, NULL,
                     &scores->values, err));
    if (scores->ranks_texts)
        logits.shape = (q8_shape){1, {call->text_count}};
    const int32_t count = (int32_t)q8_min(scores->top_n, INT32_MAX);
    const q8_tensor k = {Q8_INT32, .data = q8_copy(arena, &count, sizeof count, err)};
    const q8_tensor *kept = k.data ? q8_copy(arena, &k, sizeof k, err) : NULL;
    return kept ? apply(call, &q8_op_top_k, &logits, kept, &scores->order, err) : q8_failure(err);
}

q8_status q8_reranking_plan_reply(q8_call *call, size_t *bytes, q8_error *err)
{
    (void)err;
    const q8_reranking *reranking = call->codec_state;
    size_t text_bytes = 0;
    for (size_t i = 0; reranking->returns_texts && i < reranking->documents.count; i++)
        text_bytes += reranking->documents.items[i].size;
    *bytes = q8_scores_bound(call, text_bytes);
    return Q8_OK;
}

size_t q8_reranking_write_place(const q8_reranking *reranking, size_t place, const char *score_key,
                                q8_json *json)
{
    const int32_t index = ((const int32_t *)reranking->scores.order->data)[place];
    q8_json_object(json, NULL);
    q8_json_integer(json, "index", index);
    q8_json_float(json, score_key, ((const float *)reranking->scores.values->data)[index]);
    return (size_t)index;
}
