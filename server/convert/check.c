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

/* Lists the layers, and names the outcomes that --precision can bring about. */
static q8_status survey_layers(const checker *c, q8_error *err)
{
    const q8_graph *graph = &c->converter->original;
    q8_check *check = c->check;
    check->layers =
        q8_alloc_zeroed(&c->converter->arena, graph->step_count, sizeof *check->layers, err);
    Q8_TRY_ALLOC(check->layers, err);
    int chosen = Q8_PRECISION_FLOAT32;
    bool is_mixed = false;
    for (const q8_step *step = graph->steps; step < graph->steps + graph->step_count; step++) {
        if (!q8_step_operand(step, "precision"))
            continue;
        const int precision = q8_step_word(step, "precision");
        const q8_tensor *weight = q8_step_constant(graph, step, "weight");
        const bool follows = c->converter->follows_setting[check->layer_count];
        is_mixed |= check->layer_count && precision != chosen;
        if (follows || check->fixed_count == check->layer_count)
            chosen = precision;
        check->has_codes |= weight && weight->dtype != Q8_FLOAT32;
        check->fixed_count += !follows;
        check->layers[check->layer_count++].step = step;
    }
    check->written = &check->outcomes[chosen];
    check->outcomes[chosen].name = is_mixed ? "mixed" : precision_name(chosen);
    for (int i = 0; i < Q8_PRECISIONS && check->fixed_count < check->layer_count; i++)
        check->outcomes[i].name = precision_name(i);
    return Q8_OK;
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
    check->width = q8_scores_width(scores);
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
    const bool *follows = c->converter->follows_setting;
    for (size_t i = 0; i < graph->step_count; i++) {
        q8_operand *named = q8_step_operand(&graph->steps[i], "precision");
        if (named && *follows++)
            *named = (q8_operand){.is_given = true, .word = precision};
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
    Q8_TRY(survey_layers(c, err));
    Q8_TRY(run_reference(c, expected, err));
    for (int i = 0; i < Q8_PRECISIONS; i++) {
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
