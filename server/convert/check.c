/* q8d convert --check: measures the whole model in each precision. */
#include "server/convert/check.h"

typedef struct {
    q8_converter *converter;
    const q8_body *samples;
    q8_check *check;
    const float *reference;
    q8_arena arena; /* of one run */
} checker;

static size_t best_column(const float *row, size_t width)
{
    size_t best = 0;
    for (size_t i = 1; i < width; i++) {
        if (row[i] > row[best])
            best = i;
    }
    return best;
}

static q8_status compare(const checker *c, const float *scores, q8_outcome *outcome, q8_error *err)
{
    const size_t width = c->check->width;
    for (size_t row = 0; row < c->check->rows; row++) {
        const float *ours = scores + row * width;
        const float *theirs = c->reference + row * width;
        for (size_t i = 0; i < width; i++)
            q8_difference_add(&outcome->difference, ours[i], theirs[i]);
        if (!isfinite(outcome->difference.error_squares))
            return q8_fail(err, Q8_EINVAL, "row %zu gives NaN or infinity", row);
        outcome->agreeing += best_column(ours, width) == best_column(theirs, width);
    }
    return Q8_OK;
}

static const char *precision_name(int precision)
{
    return q8_word_name(q8_precision_words, precision);
}

/* Every step that has a precision offers these two. */
static bool follows_setting(const q8_converter *converter, size_t layer)
{
    return converter->layer_precisions[Q8_PRECISION_INT8][layer] !=
           converter->layer_precisions[Q8_PRECISION_FLOAT32][layer];
}

static q8_status list_layers(const checker *c, q8_error *err)
{
    const q8_graph *graph = &c->converter->original;
    q8_check *check = c->check;
    check->layers =
        q8_alloc_zeroed(&c->converter->arena, graph->step_count, sizeof *check->layers, err);
    Q8_TRY_ALLOC(check->layers, err);
    for (const q8_step *step = graph->steps; step < graph->steps + graph->step_count; step++) {
        if (!q8_step_operand(step, "precision"))
            continue;
        const q8_tensor *weight = q8_step_constant(graph, step, "weight");
        check->has_codes |= weight && weight->dtype != Q8_FLOAT32;
        check->fixed_count += !follows_setting(c->converter, check->layer_count);
        check->layers[check->layer_count++].step = step;
    }
    return Q8_OK;
}

/* Names the outcomes that --precision can bring about, and finds the one that is being written. */
static void name_outcomes(const q8_converter *converter, q8_check *check)
{
    int chosen = Q8_PRECISION_FLOAT32;
    bool is_mixed = false;
    for (size_t layer = 0; layer < check->layer_count; layer++) {
        const int precision = q8_step_word(check->layers[layer].step, "precision");
        is_mixed |= layer && precision != chosen;
        chosen = precision;
    }
    bool is_reached = false;
    for (int setting = 0; setting < Q8_PRECISIONS; setting++) {
        bool is_used = false;
        bool is_written = true;
        for (size_t layer = 0; layer < check->layer_count; layer++) {
            const int precision = converter->layer_precisions[setting][layer];
            is_used |= precision == setting && follows_setting(converter, layer);
            is_written &= precision == q8_step_word(check->layers[layer].step, "precision");
        }
        if (is_used)
            check->outcomes[setting].name = precision_name(setting);
        if (is_used && is_written)
            chosen = setting;
        is_reached |= is_written;
    }
    if (!is_reached && is_mixed)
        chosen = Q8_MIXED;
    check->written = &check->outcomes[chosen];
    if (!check->written->name)
        check->outcomes[chosen].name = is_mixed ? "mixed" : precision_name(chosen);
}

static bool has_no_columns(const q8_model *model)
{
    const size_t scores = q8_graph_scores(&model->graph);
    for (size_t i = 0; i < model->outputs.count; i++) {
        if (model->outputs.items[i].slot == scores)
            return q8_is_one_for_each_row(&model->graph, &model->outputs.items[i].spec.shape);
    }
    return false;
}

static q8_status run_reference(checker *c, const q8_body *expected, q8_error *err)
{
    q8_converter *converter = c->converter;
    q8_check *check = c->check;
    q8_graph graph;
    const q8_tensor **outputs;
    Q8_TRY(q8_scores_graph(&converter->original, &c->arena, &graph, err));
    Q8_TRY(q8_graph_make_reference(&graph, err));
    Q8_TRY(q8_convert_compile(converter, &graph, err));
    Q8_TRY(q8_convert_run(converter, &graph, c->samples, "Running in float32", &outputs, err));
    const q8_tensor *scores = outputs[0];
    if (q8_tensor_count(scores) == 0)
        return q8_fail(err, Q8_ESHAPE, "there are no samples");
    check->width = has_no_columns(converter->model) ? 1 : q8_scores_width(scores);
    check->rows = q8_tensor_count(scores) / check->width;
    for (size_t i = 0; i < check->layer_count; i++)
        check->layers[i].error = *(const float *)outputs[1 + i]->data;
    if (!expected) {
        c->reference = q8_copy(&converter->arena, scores->data, q8_tensor_bytes(scores), err);
        return c->reference ? Q8_OK : q8_failure(err);
    }
    Q8_TRY_IN(q8_read_expected(converter, expected, scores, &c->reference, err), err, "--expect");
    check->unrounded.name = precision_name(Q8_PRECISION_FLOAT32);
    return compare(c, scores->data, &check->unrounded, err);
}

/* The graph of the model that --precision would make. */
static q8_status make_variant(checker *c, int precision, q8_graph *graph, q8_error *err)
{
    Q8_TRY(q8_scores_graph(&c->converter->original, &c->arena, graph, err));
    const int *next = c->converter->layer_precisions[precision];
    for (size_t i = 0; i < graph->step_count; i++) {
        q8_operand *named = q8_step_operand(&graph->steps[i], "precision");
        if (named)
            *named = (q8_operand){.is_given = true, .word = *next++};
    }
    return q8_convert_compile(c->converter, graph, err);
}

static q8_status run_precision(checker *c, int precision, q8_error *err)
{
    q8_outcome *outcome = &c->check->outcomes[precision];
    q8_graph graph;
    const q8_tensor **outputs;
    q8_arena_release(&c->arena);
    Q8_TRY(outcome == c->check->written
               ? q8_scores_graph(&c->converter->model->graph, &c->arena, &graph, err)
               : make_variant(c, precision, &graph, err));
    const char *activity = q8_sprintf(&c->arena, err, "Running in %s", outcome->name);
    Q8_TRY_ALLOC(activity, err);
    Q8_TRY(q8_convert_run(c->converter, &graph, c->samples, activity, &outputs, err));
    return compare(c, outputs[0]->data, outcome, err);
}

static q8_status run_all(checker *c, const q8_body *expected, q8_error *err)
{
    Q8_TRY(list_layers(c, err));
    name_outcomes(c->converter, c->check);
    Q8_TRY(run_reference(c, expected, err));
    for (int i = 0; i < Q8_OUTCOMES; i++) {
        q8_outcome *outcome = &c->check->outcomes[i];
        if (!outcome->name || run_precision(c, i, err) == Q8_OK)
            continue;
        if (outcome == c->check->written)
            return q8_failure(err);
        /* A precision that was not asked for does not stop the conversion. */
        outcome->failure = q8_sprintf(&c->converter->arena, err, "%s", err->message);
        Q8_TRY_ALLOC(outcome->failure, err);
    }
    return Q8_OK;
}

q8_status q8_check_run(q8_converter *converter, const q8_body *samples, const q8_body *expected,
                       q8_check *check, q8_error *err)
{
    if (converter->model->outputs.count == 0)
        return q8_fail(err, Q8_EINVAL, "a set of weights cannot be run; name its --layers");
    if (converter->model->inputs.count == 0)
        return q8_fail(err, Q8_EINVAL, "the model has no inputs");
    *check = (q8_check){0};
    checker c = {.converter = converter, .samples = samples, .check = check};
    const q8_status status = run_all(&c, expected, err);
    q8_arena_release(&c.arena);
    return status;
}
