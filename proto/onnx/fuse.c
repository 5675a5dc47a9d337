/* Joins a step to the layer that it alone reads. The step then stands for both. */
#include <math.h>

#include "proto/onnx/node.h"

static int channel_axis(const q8_onnx_value *layer)
{
    return q8_onnx_is(layer, "conv") ? 1 : layer->shape.rank - 1;
}

/* True if nothing but the next step sees its result, and it ends with its bias so far. */
static bool is_open(const q8_onnx_value *layer, const char *ops)
{
    return layer && layer->op && layer->uses == 1 && q8_onnx_is_among(layer->op->name, ops) &&
           !q8_onnx_find_arg(layer, "activation") && !q8_onnx_find_arg(layer, "out_type");
}

static void set_operand(q8_onnx_graph *g, q8_onnx_value *step, const char *key,
                        q8_onnx_value *value)
{
    q8_onnx_arg *arg = q8_onnx_find_arg(step, key);
    if (arg)
        arg->value = value;
    else
        q8_onnx_with(g, step, key, value);
}

static void become(q8_onnx_value *step, const q8_onnx_value *layer)
{
    step->op = layer->op;
    step->args = layer->args;
    step->arg_count = layer->arg_count;
    step->arg_capacity = layer->arg_capacity;
    step->row_factors = layer->row_factors;
}

/* ---- Steps that scale and shift each channel ---- */

/* (y - mean) * factor / divisor + bias, where a part that is NULL does nothing. */
typedef struct {
    const q8_onnx_value *mean, *factor, *divisor, *bias;
    const q8_onnx_value *epsilon; /* if it is set, the divisor is a variance */
} affine;

static bool read_affine(const q8_onnx_value *step, const q8_onnx_value *layer, affine *map)
{
    const int axis = channel_axis(layer);
    const bool is_first = step->args[0].value == layer;
    const q8_onnx_value *other = q8_onnx_operand(step, is_first ? "other" : "input");
    const bool fits = other && q8_onnx_lies_along(other, &layer->shape, axis);
    if (q8_onnx_is(step, "batch_norm") && axis == 1)
        *map = (affine){q8_onnx_operand(step, "running_mean"), q8_onnx_operand(step, "weight"),
                        q8_onnx_operand(step, "running_var"), q8_onnx_operand(step, "bias"),
                        q8_onnx_operand(step, "epsilon")};
    else if (q8_onnx_is(step, "standardize") && axis == layer->shape.rank - 1)
        *map = (affine){q8_onnx_operand(step, "mean"), .divisor = q8_onnx_operand(step, "std")};
    else if (fits && q8_onnx_is(step, "add"))
        *map = (affine){.bias = other};
    else if (fits && q8_onnx_is(step, "multiply"))
        *map = (affine){.factor = other};
    else if (fits && is_first && q8_onnx_is(step, "subtract"))
        *map = (affine){.mean = other};
    else if (fits && is_first && q8_onnx_is(step, "divide"))
        *map = (affine){.divisor = other};
    else
        return false;
    return true;
}

static bool is_known(const q8_onnx_value *part)
{
    return !part || (q8_onnx_is_constant(part) && q8_onnx_is_float(part));
}

static double part_at(const q8_onnx_value *part, size_t channel, double absent)
{
    return part ? (float)q8_onnx_number(part, q8_onnx_count(part) == 1 ? 0 : channel) : absent;
}

static q8_onnx_value *named_like(q8_onnx_value *value, const q8_onnx_value *original)
{
    if (value && original)
        value->name = original->name;
    return value;
}

/* Changes the layer's bias and factors, unless one would not be finite. */
static bool apply_affine(q8_onnx_graph *g, q8_onnx_value *layer, const affine *map, size_t channels)
{
    const q8_onnx_value *weight = q8_onnx_operand(layer, "weight");
    const q8_onnx_value *bias = q8_onnx_operand(layer, "bias");
    const bool scales = map->factor || map->divisor;
    if (channels > Q8_ONNX_MAX_VECTOR || !is_known(map->mean) || !is_known(map->factor) ||
        !is_known(map->divisor) || !is_known(map->bias) || !is_known(bias) ||
        (scales && (!is_known(weight) || q8_onnx_is(layer, "layer_norm"))))
        return false;
    double *factors = q8_onnx_alloc(g, channels, sizeof *factors);
    float *biases = q8_onnx_alloc(g, channels, sizeof *biases);
    for (size_t i = 0; biases && i < channels; i++) {
        double divisor = part_at(map->divisor, i, 1);
        divisor = map->epsilon ? sqrt(divisor + part_at(map->epsilon, 0, 0)) : divisor;
        const double factor = part_at(map->factor, i, 1) / divisor;
        factors[i] = factor * (layer->row_factors ? layer->row_factors[i] : 1);
        biases[i] = (float)((part_at(bias, i, 0) - part_at(map->mean, i, 0)) * factor +
                            part_at(map->bias, i, 0));
        if (!isfinite((float)factors[i]) || !isfinite(biases[i]))
            return false;
    }
    if (scales)
        layer->row_factors = factors;
    if (bias || map->mean || map->bias)
        set_operand(g, layer, "bias",
                    named_like(q8_onnx_floats(g, biases, channels), bias ? bias : map->bias));
    return true;
}

static bool fuse_affine(q8_onnx_graph *g, const q8_onnx_value *step, q8_onnx_value *layer)
{
    affine map;
    if (!is_open(layer, "linear conv layer_norm") || !read_affine(step, layer, &map))
        return false;
    const size_t channels = layer->shape.dims[channel_axis(layer)];
    /* A whole vector can be taken as it is, however long, and even if a step has yet to make it. */
    const bool is_norm_weight = q8_onnx_is(layer, "layer_norm") && q8_onnx_is(step, "multiply");
    const char *key = is_norm_weight ? "weight" : "bias";
    q8_onnx_value *other = step->args[step->args[0].value == layer].value;
    if ((is_norm_weight || q8_onnx_is(step, "add")) && !other->is_variable &&
        q8_onnx_count(other) == channels && !q8_onnx_operand(layer, key) &&
        !q8_onnx_operand(layer, "bias"))
        return q8_onnx_with(g, layer, key, q8_onnx_reshape(g, other, &(q8_shape){1, {channels}}));
    return apply_affine(g, layer, &map, channels);
}

/* ---- Any step ---- */

static bool fuse_activation(q8_onnx_graph *g, const q8_onnx_value *step, q8_onnx_value *layer)
{
    const q8_onnx_value *slope = q8_onnx_operand(step, "slope");
    const bool has_usual_slope = q8_onnx_is_scalar(slope) && q8_onnx_number(slope, 0) == 0.01F;
    return is_open(layer, "linear conv sum") &&
           (has_usual_slope ||
            q8_onnx_is_among(step->op->name, "relu gelu gelu_tanh tanh sigmoid silu")) &&
           q8_onnx_with_word(g, layer, "activation", step->op->name);
}

static bool fuse_quantize(q8_onnx_graph *g, const q8_onnx_value *step, q8_onnx_value *layer)
{
    if (!q8_onnx_is(step, "quantize") || q8_onnx_operand(step, "axis") || layer->uses != 1 ||
        !(q8_onnx_is(layer, "linear") || q8_onnx_is(layer, "conv")))
        return false;
    q8_onnx_with_word(g, layer, "out_type", step->type->name);
    q8_onnx_with(g, layer, "out_scale", q8_onnx_operand(step, "scale"));
    return q8_onnx_with(g, layer, "out_zero_point", q8_onnx_operand(step, "zero_point"));
}

void q8_onnx_fuse(q8_onnx_graph *g, q8_onnx_value *step)
{
    if (!step->op)
        return;
    q8_onnx_value *first = step->args[0].value;
    q8_onnx_value *second = q8_onnx_operand(step, "other");
    if (fuse_affine(g, step, first) || fuse_activation(g, step, first) ||
        fuse_quantize(g, step, first))
        become(step, first);
    else if (second && fuse_affine(g, step, second))
        become(step, second);
}

/* ---- Scaling a weight ---- */

typedef struct {
    const float *in;
    float *out;
    const double *factors;
    size_t width;
} scaling;

static q8_status scale_values(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    const scaling *self = context;
    for (size_t at = begin; at < end;) {
        const size_t row = at / self->width;
        for (const size_t stop = q8_min(end, (row + 1) * self->width); at < stop; at++)
            self->out[at] = (float)(self->in[at] * self->factors[row]);
    }
    return Q8_OK;
}

static q8_status add_scaling(q8_passes *passes, q8_onnx_value *weight, const double *factors,
                             q8_error *err)
{
    const size_t count = q8_onnx_count(weight);
    const q8_binary binary = q8_onnx_binary_of(weight);
    const q8_conversion how = {q8_element_of(Q8_FLOAT32), weight->shape, false, "a weight"};
    void *floats;
    Q8_TRY(q8_binary_convert(passes, &binary, &how, &floats, err));
    float *out = floats == binary.data ? q8_alloc(passes->arena, binary.size, err) : floats;
    Q8_TRY_ALLOC(out, err);
    scaling self = {floats, out, factors, count / weight->shape.dims[0]};
    weight->type = how.element;
    weight->data = (const char *)out;
    weight->is_transposed = false;
    const q8_pass pass = {.run = scale_values, Q8_COPY_OF(self), .tiles = count, .cost_ns = count};
    return q8_passes_add(passes, &pass, err);
}

void q8_onnx_scale_weight(q8_onnx_graph *g, q8_onnx_value *layer)
{
    if (!layer->row_factors)
        return;
    q8_onnx_arg *weight = q8_onnx_find_arg(layer, "weight");
    q8_onnx_value *copy = q8_onnx_new_value(g, weight->value);
    if (copy && add_scaling(g->passes, copy, layer->row_factors, &g->error) == Q8_OK)
        weight->value = copy;
}
