#include "proto/import/load.h"

#include "kernels/graph/compile.h"
#include "proto/import/document.h"
#include "proto/import/doubts.h"
#include "proto/import/text_folder.h"
#include "proto/model/model_file.h"

typedef struct {
    q8_passes *passes;
    const q8_engine *engine;
    q8_budget *budget;
    q8_body *body;
    const q8_value *query;
    int default_precision;
    q8_document document;
    q8_graph graph;
    q8_model *model, **result;
    q8_text_model *text;
} loader;

/* True for a model file that is loaded just as it was written. */
static bool is_unchanged(const loader *l)
{
    return l->document.is_model_file && l->query->count == 0;
}

static q8_status verify_file(void *context, q8_error *err)
{
    const loader *l = context;
    return q8_model_file_verify(l->passes, l->body, err);
}

static q8_status read_document(void *context, q8_error *err)
{
    loader *l = context;
    Q8_TRY(q8_document_read(l->passes->arena, l->body, l->query, &l->document, err));
    if (!l->document.states_precision && !l->document.is_model_file &&
        l->default_precision != Q8_USUAL_PRECISION) {
        l->document.precision = (q8_precision)l->default_precision;
        l->document.has_default_precision = true;
    }
    /* No set of weights in format 1 has a float matrix, so keeping one shows a false format. */
    l->document.keeps_floats |= is_unchanged(l) && q8_document_is_weight_set(&l->document);
    return q8_document_graph(l->passes, &l->document, NULL, NULL, &l->graph, err);
}

/* They are packed as those of a set of weights are. */
static q8_status pack_retained_matrices(q8_graph *graph, q8_scaling scaling, q8_error *err)
{
    for (size_t i = 0; i < graph->retained.count; i++) {
        size_t *slot = &graph->retained.slots[i];
        const q8_tensor *tensor = graph->slots[*slot].tensor;
        if (tensor->shape.rank == 2 && tensor->dtype != Q8_INT32)
            Q8_TRY(q8_graph_add_packing(graph, slot, scaling, tensor->precision, err));
    }
    return Q8_OK;
}

static q8_status compile_graph(void *context, q8_error *err)
{
    loader *l = context;
    /* Scales that q8d chose itself are right, however large. */
    if (!l->document.is_model_file)
        Q8_TRY(q8_doubt_given_scales(&l->graph, &l->document.notes, err));
    Q8_TRY(q8_classifier_widen(&l->graph, l->document.labels.count, err));
    Q8_TRY(pack_retained_matrices(&l->graph, l->document.scaling, err));
    const q8_compile_options options = {l->document.scaling, is_unchanged(l)};
    return q8_graph_compile(l->passes, l->engine, &l->graph, options, &l->model->arena,
                            &l->model->graph, err);
}

static q8_status load_text_model(void *context, q8_error *err)
{
    loader *l = context;
    if (!l->document.text_settings)
        return Q8_OK;
    return q8_text_model_load(l->passes, &l->model->graph, l->document.text_settings, &l->text,
                              err);
}

static q8_status finish_model(void *context, q8_error *err)
{
    const loader *l = context;
    const q8_document *document = &l->document;
    if (q8_document_is_weight_set(document))
        l->model->graph.outputs.count = 0;
    q8_notes doubts = {0};
    Q8_TRY(q8_doubt_model(l->passes->arena, &l->model->graph, &doubts, err));
    if (l->text)
        Q8_TRY(q8_doubt_tokenizer(l->passes->arena, &l->model->graph, l->text, &doubts, err));
    const q8_model_parts parts = {document->labels,       &document->notes, &doubts,
                                  document->drops_unused, is_unchanged(l),  l->text};
    Q8_TRY(q8_model_finish(l->passes, l->model, l->engine->isa, &parts, err));
    return is_unchanged(l) ? q8_model_file_check_format(l->body, l->model, err) : Q8_OK;
}

static q8_status add_stages(loader *l, q8_error *err)
{
    static q8_stage_fn *const stages[] = {verify_file, read_document, compile_graph,
                                          load_text_model, finish_model};
    for (size_t i = 0; i < Q8_LENGTH(stages); i++)
        Q8_TRY(q8_passes_then(l->passes, stages[i], l, err));
    return Q8_OK;
}

/* ---- A folder that may fail as a text model ---- */

typedef struct {
    loader *loader;
    q8_passes *passes, own_passes;
    q8_error failure;
} attempt;

static q8_status continue_attempt(void *context, bool *is_done, q8_error *err)
{
    (void)err;
    attempt *a = context;
    q8_scratch scratch = {0};
    q8_error failure;
    if (q8_passes_run_claim(&a->own_passes, &scratch, 1, &failure) != Q8_OK)
        a->failure = failure;
    else if (!q8_passes_tiles_left(&a->own_passes))
        q8_passes_advance(&a->own_passes);
    q8_scratch_release(&scratch);
    *is_done = a->failure.status != Q8_OK || !a->own_passes.current;
    return Q8_OK;
}

static q8_status end_attempt(void *context, q8_error *err)
{
    const attempt *a = context;
    loader *l = a->loader;
    if (a->failure.status == Q8_OK)
        return Q8_OK;
    *err = a->failure;
    Q8_TRY(q8_text_folder_refuse(a->passes->arena, l->body, err));
    q8_model_release(l->model);
    return q8_model_load(a->passes, l->engine, l->budget, l->body, l->query, l->default_precision,
                         l->result, err);
}

/* With settings, the failure may be theirs, and is reported. */
static q8_status begin(void *context, q8_error *err)
{
    loader *l = context;
    if (!q8_text_folder_has_steps(l->body) || l->query->count)
        return add_stages(l, err);
    attempt *a = q8_alloc_zeroed(l->passes->arena, 1, sizeof *a, err);
    Q8_TRY_ALLOC(a, err);
    a->loader = l;
    a->passes = l->passes;
    a->own_passes.arena = l->passes->arena;
    l->passes = &a->own_passes;
    Q8_TRY(add_stages(l, err));
    return q8_run_increments(a->passes, (q8_incremental){continue_attempt, end_attempt, a, 0}, err);
}

q8_status q8_model_load(q8_passes *passes, const q8_engine *engine, q8_budget *budget,
                        q8_body *body, const q8_value *query, int default_precision,
                        q8_model **model, q8_error *err)
{
    *model = q8_model_new(budget, err);
    loader *l = *model ? q8_alloc(passes->arena, sizeof *l, err) : NULL;
    Q8_TRY_ALLOC(l, err);
    *l = (loader){.passes = passes,
                  .engine = engine,
                  .budget = budget,
                  .body = body,
                  .query = query,
                  .default_precision = default_precision,
                  .model = *model,
                  .result = model};
    return q8_passes_then(passes, begin, l, err);
}
