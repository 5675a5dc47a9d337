/* The operators of ai.onnx.ml that skl2onnx writes for numeric pipelines. */
#include "proto/onnx/node.h"

/* These operators take integers too. */
static q8_onnx_value *features_of(const q8_onnx_node *n)
{
    if (n->in[0]->shape.rank != 2)
        return q8_onnx_refuse(n->g, "its input is not a matrix with a row for each sample");
    return q8_onnx_to_floats(n->g, n->in[0]);
}

/* One value, or one for each feature. */
static q8_onnx_value *for_features(const q8_onnx_node *n, const char *name)
{
    q8_onnx_value *values = q8_onnx_floats_of(n, name);
    if (!values)
        return q8_onnx_refuse(n->g, "it has no %s", name);
    if (q8_onnx_count(values) != 1)
        q8_onnx_match_lengths(n->g, q8_onnx_width(n->in[0]), q8_onnx_count(values));
    return values;
}

/* What standardize divides by in place of these factors, or NULL if it cannot. */
static q8_onnx_value *deviations_for(q8_onnx_graph *g, const q8_onnx_value *factors)
{
    const size_t count = q8_onnx_count(factors);
    float *deviations =
        count <= Q8_ONNX_MAX_VECTOR ? q8_onnx_alloc(g, count, sizeof *deviations) : NULL;
    for (size_t i = 0; deviations && i < count; i++) {
        const double factor = q8_onnx_number(factors, i);
        if (!(factor > 1e-37 && factor < 1e37))
            return NULL;
        deviations[i] = (float)(1 / factor);
    }
    return deviations ? q8_onnx_floats(g, deviations, count) : NULL;
}

q8_onnx_value *q8_onnx_op_scaler(const q8_onnx_node *n)
{
    q8_onnx_graph *g = n->g;
    q8_onnx_value *x = features_of(n);
    q8_onnx_value *offset = for_features(n, "offset");
    q8_onnx_value *scale = for_features(n, "scale");
    q8_onnx_value *std = scale ? deviations_for(g, scale) : NULL;
    if (!std)
        return q8_onnx_combine(g, "multiply", q8_onnx_combine(g, "subtract", x, offset), scale);
    q8_onnx_value *step = q8_onnx_with(g, q8_onnx_step(g, "standardize", x, NULL), "mean", offset);
    return q8_onnx_with(g, step, "std", std);
}

q8_onnx_value *q8_onnx_op_imputer(const q8_onnx_node *n)
{
    q8_onnx_value *x = features_of(n);
    q8_onnx_value *values = for_features(n, "imputed_value_floats");
    return q8_onnx_replace(n->g, x, q8_onnx_float_or(n, "replaced_value_float", 0), values);
}

q8_onnx_value *q8_onnx_op_normalizer(const q8_onnx_node *n)
{
    const char *norm = q8_onnx_string_or(n, "norm", "MAX");
    if (!q8_onnx_is_among(norm, "L1 L2"))
        return q8_onnx_refuse(n->g, "its norm is neither L1 nor L2");
    return q8_onnx_normalize(n->g, features_of(n), strcmp(norm, "L1") == 0 ? "l1" : "l2");
}

/* ---- Linear models ---- */

static q8_onnx_value *linear_scores(const q8_onnx_node *n, size_t rows)
{
    q8_onnx_graph *g = n->g;
    q8_onnx_value *x = features_of(n);
    q8_onnx_value *weight = q8_onnx_floats_of(n, "coefficients");
    q8_onnx_value *bias = q8_onnx_floats_of(n, "intercepts");
    if (!weight || rows == 0 || q8_onnx_count(weight) % rows ||
        (bias && q8_onnx_count(bias) != rows))
        return q8_onnx_refuse(g, "it does not have coefficients for each of %zu outputs", rows);
    weight->name = "coefficients";
    weight->shape = (q8_shape){2, {rows, q8_onnx_count(weight) / rows}};
    q8_onnx_value *scores = q8_onnx_linear(g, x, weight, false);
    if (!bias)
        return scores;
    bias->name = "intercepts";
    return q8_onnx_combine(g, "add", scores, bias);
}

q8_onnx_value *q8_onnx_op_linear_regressor(const q8_onnx_node *n)
{
    if (strcmp(q8_onnx_string_or(n, "post_transform", "NONE"), "NONE") != 0)
        return q8_onnx_refuse(n->g, "it has a post_transform");
    return linear_scores(n, (size_t)q8_onnx_int_or(n, "targets", 1));
}

/* The texts of a list of strings or of integers. */
static q8_strings labels_of(q8_onnx_graph *g, const q8_onnx_value *classes)
{
    if (q8_onnx_has_failed(g) || !classes || classes->kind == Q8_ONNX_STRINGS)
        return classes ? classes->labels : (q8_strings){0};
    q8_strings labels = {0};
    if (!q8_onnx_is_constant(classes) || classes->has_symbols || classes->shape.rank != 1) {
        q8_onnx_set_failure(g, Q8_EFORMAT, "the classes are not a constant list");
        return labels;
    }
    const q8_binary binary = q8_onnx_binary_of(classes);
    q8_binary_strings(g->passes->arena, &binary, &labels, &g->error);
    return labels;
}

static q8_onnx_value *best_class(q8_onnx_graph *g, q8_onnx_value *scores, q8_strings labels)
{
    if (q8_onnx_has_failed(g) || q8_onnx_width(scores) != labels.count)
        return q8_onnx_refuse(g, "its %zu classes are not one for each score", labels.count);
    return q8_onnx_new_value(
        g, &(q8_onnx_value){.kind = Q8_ONNX_CLASS, .source = scores, .labels = labels});
}

q8_onnx_value *q8_onnx_op_linear_classifier(const q8_onnx_node *n)
{
    q8_onnx_graph *g = n->g;
    const Q8Onnx__Attribute *names =
        q8_onnx_attribute(n, "classlabels_strings", Q8_ONNX_STRINGS_ATTRIBUTE);
    const q8_strings labels = labels_of(g, names ? q8_onnx_strings(g, names->texts, names->n_texts)
                                                 : q8_onnx_ints_of(n, "classlabels_ints"));
    const char *transform = q8_onnx_string_or(n, "post_transform", "NONE");
    if (!q8_onnx_is_among(transform, "NONE LOGISTIC SOFTMAX") || labels.count < 2)
        return q8_onnx_refuse(g, "it has another post_transform, or fewer than two classes");
    q8_onnx_value *scores = linear_scores(n, labels.count);
    if (strcmp(transform, "NONE") != 0)
        scores = q8_onnx_step(g, *transform == 'L' ? "sigmoid" : "softmax", scores, NULL);
    n->more[1] = scores;
    return best_class(g, scores, labels);
}

q8_onnx_value *q8_onnx_op_zip_map(const q8_onnx_node *n)
{
    q8_onnx_graph *g = n->g;
    const Q8Onnx__Attribute *names =
        q8_onnx_attribute(n, "classlabels_strings", Q8_ONNX_STRINGS_ATTRIBUTE);
    const q8_strings labels = labels_of(g, names ? q8_onnx_strings(g, names->texts, names->n_texts)
                                                 : q8_onnx_ints_of(n, "classlabels_int64s"));
    q8_onnx_value *map = best_class(g, n->in[0], labels);
    if (map)
        map->kind = Q8_ONNX_CLASS_SCORES;
    return map;
}

q8_onnx_value *q8_onnx_op_feature_extractor(const q8_onnx_node *n)
{
    q8_onnx_graph *g = n->g;
    q8_onnx_value *x = n->in[0];
    q8_onnx_value *indices = n->in[1];
    const q8_onnx_value *ranking =
        q8_onnx_is(indices, "reshape") ? q8_onnx_operand(indices, "input") : indices;
    if (q8_onnx_is(ranking, "top_k"))
        return best_class(g, q8_onnx_operand(ranking, "input"), labels_of(g, x));
    if (!q8_onnx_need_tensor(g, x) || !q8_onnx_is_constant(indices) || x->shape.rank < 2)
        return q8_onnx_refuse(g, "it takes neither constant columns nor the best class");
    return q8_onnx_gather(g, x, q8_onnx_join_axes(g, indices, 0), x->shape.rank - 1);
}
