/* Runs a text model's steps on the texts of some calls, a piece of whole texts at a time. */
#include <string.h>

#include "proto/call/texts.h"

/* One text of one call. */
typedef struct {
    size_t call, text;
} place;

typedef struct {
    q8_passes *passes;
    q8_call *const *calls;
    size_t count;
    const q8_model *model;
    place first, end; /* of the piece */
    size_t texts, tokens;
    q8_plan plan; /* like all else of a piece, it has its memory in the inner arena */
} run;

static place after(const run *r, place at)
{
    return at.text + 1 < r->calls[at.call]->text_count ? (place){at.call, at.text + 1}
                                                       : (place){at.call + 1, 0};
}

static size_t length_at(const run *r, place at)
{
    const int32_t *offsets = &r->calls[at.call]->tokens.offsets[at.text];
    return (size_t)(offsets[1] - offsets[0]);
}

static void choose_piece(run *r)
{
    r->first = r->end;
    r->texts = r->tokens = 0;
    while (r->end.call < r->count &&
           (r->texts == 0 || r->tokens + length_at(r, r->end) <= Q8_PIECE_TOKENS)) {
        r->texts++;
        r->tokens += length_at(r, r->end);
        r->end = after(r, r->end);
    }
}

static void write_positions(const q8_text_model *model, const int32_t *ids, size_t count,
                            int32_t *positions)
{
    const int32_t padding_id = model->has_padding_id ? (int32_t)model->padding_id : -1;
    int32_t last = padding_id;
    for (size_t i = 0; i < count; i++)
        positions[i] = ids[i] == padding_id ? padding_id : ++last;
}

static void gather_inputs(const run *r, int32_t *const inputs[Q8_TEXT_MODEL_INPUTS])
{
    const q8_text_model *model = r->model->text;
    place at = r->first;
    size_t row = inputs[Q8_INPUT_OFFSETS][0] = 0;
    for (size_t i = 0; i < r->texts; i++, at = after(r, at)) {
        const q8_call *call = r->calls[at.call];
        const size_t start = (size_t)call->tokens.offsets[at.text];
        const size_t length = length_at(r, at);
        for (size_t token = 0; token < length; token++) {
            inputs[Q8_INPUT_IDS][row + token] = call->tokens.ids[start + token];
            inputs[Q8_INPUT_TYPES][row + token] =
                model->ignores_types ? 0 : call->tokens.types[start + token];
        }
        write_positions(model, inputs[Q8_INPUT_IDS] + row, length,
                        inputs[Q8_INPUT_POSITIONS] + row);
        row += length;
        inputs[Q8_INPUT_OFFSETS][i + 1] = (int32_t)row;
        inputs[Q8_INPUT_SKIP][i] = (int32_t)q8_min(call->prompt_length, length);
    }
}

static q8_status make_inputs(const run *r, const q8_tensor ***by_slot, q8_error *err)
{
    q8_arena *arena = r->passes->arena;
    q8_tensor *tensors = q8_alloc(arena, Q8_TEXT_MODEL_INPUTS * sizeof *tensors, err);
    *by_slot = q8_alloc_zeroed(arena, r->model->graph.slot_count, sizeof(void *), err);
    Q8_TRY_ALLOC(tensors && *by_slot, err);
    int32_t *inputs[Q8_TEXT_MODEL_INPUTS];
    for (size_t i = 0; i < Q8_TEXT_MODEL_INPUTS; i++) {
        const size_t count = i == Q8_INPUT_OFFSETS ? r->texts + 1
                             : i == Q8_INPUT_SKIP  ? r->texts
                                                   : r->tokens;
        inputs[i] = q8_alloc(arena, count * sizeof(int32_t), err);
        Q8_TRY_ALLOC(inputs[i], err);
        tensors[i] = (q8_tensor){Q8_INT32, {1, {count}}, .data = inputs[i]};
        if (r->model->text->input_slots[i] != Q8_NONE)
            (*by_slot)[r->model->text->input_slots[i]] = &tensors[i];
    }
    gather_inputs(r, inputs);
    return Q8_OK;
}

static const q8_tensor *output_of(const run *r)
{
    return r->plan.values[r->model->graph.outputs.slots[0]];
}

static q8_status start_piece(run *r, q8_error *err)
{
    q8_arena *arena = r->passes->arena;
    const q8_engine *engine = &r->calls[0]->runtime->engine;
    const q8_tensor **inputs;
    Q8_TRY(make_inputs(r, &inputs, err));
    Q8_TRY(q8_plan_make(arena, engine, &r->model->graph, inputs, r->count, &r->plan, err));
    /* The steps of a model file may come from anywhere. */
    const q8_shape rows = {2, {r->texts, r->model->text->width}};
    if (r->plan.stacking == Q8_STACK_NEVER || output_of(r)->dtype != Q8_FLOAT32 ||
        !q8_shape_equal(&output_of(r)->shape, &rows))
        return q8_fail(err, Q8_ESHAPE, "the steps of model '%s' do not give each text its own row",
                       r->model->name);
    Q8_TRY_IN(q8_plan_check_limits(&r->plan, engine, 0, err), err, "a piece of %zu tokens",
              r->tokens);
    return q8_plan_start(&r->plan, r->passes, (q8_output_arenas){arena, arena}, err);
}

static void scatter_rows(const run *r)
{
    const size_t width = r->model->text->width;
    place at = r->first;
    for (size_t i = 0; i < r->texts; i++, at = after(r, at))
        memcpy((float *)r->calls[at.call]->inputs[0]->data + at.text * width,
               (const float *)output_of(r)->data + i * width, width * sizeof(float));
}

/* Ends the last piece, if there was one, and starts the next. */
static q8_status next_piece(void *context, q8_error *err)
{
    run *r = context;
    q8_arena *outer = r->passes->arena;
    q8_arena *inner = q8_arena_inner(outer, err);
    Q8_TRY_ALLOC(inner, err);
    scatter_rows(r);
    q8_arena_release(inner);
    choose_piece(r);
    if (r->texts == 0)
        return Q8_OK;
    r->passes->arena = inner;
    const q8_status status = start_piece(r, err);
    r->passes->arena = outer;
    return status == Q8_OK ? q8_passes_then(r->passes, next_piece, r, err) : status;
}

q8_status q8_run_text_model(q8_passes *passes, q8_call *const *calls, size_t count, q8_error *err)
{
    const run state = {passes, q8_copy(passes->arena, calls, count * sizeof(void *), err), count,
                       .model = calls[0]->model};
    run *r = state.calls ? q8_copy(passes->arena, &state, sizeof state, err) : NULL;
    return r ? q8_passes_then(passes, next_piece, r, err) : q8_failure(err);
}
