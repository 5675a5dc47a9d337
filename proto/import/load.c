#include "proto/import/load.h"

#include "kernels/graph/compile.h"
#include "proto/import/document.h"
#include "proto/import/doubts.h"
#include "proto/model/model_file.h"

typedef struct {
    q8_passes *passes;
    const q8_engine *engine;
    const q8_body *body;
    const q8_value *query;
    int default_precision;
    q8_document document;
    q8_graph graph;
    q8_model *model;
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
        l->default_precision != Q8_USUAL_PRECISION)
        l->document.precision = (q8_precision)l->default_precision;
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

static q8_status finish_model(void *context, q8_error *err)
{
    const loader *l = context;
    const q8_document *document = &l->document;
    if (q8_document_is_weight_set(document))
        l->model->graph.outputs.count = 0;
    q8_notes doubts = {0};
    Q8_TRY(q8_doubt_model(l->passes->arena, &l->model->graph, &doubts, err));
    const q8_model_parts parts = {document->labels, &document->notes,
                                  &doubts,          document->drops_unused,
                                  is_unchanged(l),  document->text_settings};
    Q8_TRY(q8_model_finish(l->passes, l->model, l->engine->isa, &parts, err));
    return is_unchanged(l) ? q8_model_file_check_format(l->body, l->model, err) : Q8_OK;
}

q8_status q8_model_load(q8_passes *passes, const q8_engine *engine, q8_budget *budget,
                        const q8_body *body, const q8_value *query, int default_precision,
                        q8_model **model, q8_error *err)
{
    *model = q8_model_new(budget, err);
    loader *l = *model ? q8_alloc(passes->arena, sizeof *l, err) : NULL;
    Q8_TRY_ALLOC(l, err);
    *l = (loader){.passes = passes,
                  .engine = engine,
                  .body = body,
                  .query = query,
                  .default_precision = default_precision,
                  .model = *model};
    static q8_stage_fn *const stages[] = {verify_file, read_document, compile_graph, finish_model};
    for (size_t i = 0; i < Q8_LENGTH(stages); i++)
        Q8_TRY(q8_passes_then(passes, stages[i], l, err));
    return Q8_OK;
}
