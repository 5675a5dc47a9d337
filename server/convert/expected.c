/* q8d convert --expect: fits what a framework saved to the model's output. */
#include "kernels/op_support/convert.h"
#include "proto/model/steps.h"
#include "server/convert/check.h"

static q8_status read_only_tensor(q8_converter *converter, const q8_body *body,
                                  const q8_tensor **tensor, q8_error *err)
{
    q8_value members;
    Q8_TRY(q8_fields_of_body(&converter->arena, body, "output", &members, err));
    if (members.count != 1)
        return q8_fail(err, Q8_EINVAL, "holds %zu tensors; expected only the main output",
                       members.count);
    Q8_TRY(q8_read_input(&converter->passes, &(q8_slot){.name = "output"}, &members.items[0],
                         tensor, err));
    return q8_passes_finish(&converter->passes, err);
}

static q8_shape squeezed(const q8_shape *shape)
{
    q8_shape result = {0};
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] != 1)
            result.dims[result.rank++] = shape->dims[axis];
    }
    return result;
}

/* Axes of length 1 do not matter, and the rows may lie along one axis. */
static bool fits(const q8_shape *given, const q8_shape *wanted)
{
    const int last = wanted->rank ? wanted->rank - 1 : 0;
    const q8_shape matrix = {
        2, {q8_shape_product(wanted, 0, last), q8_shape_product(wanted, last, wanted->rank)}};
    const q8_shape shapes[] = {squeezed(given), squeezed(wanted), squeezed(&matrix)};
    return q8_shape_equal(&shapes[0], &shapes[1]) || q8_shape_equal(&shapes[0], &shapes[2]);
}

/* A widened model gives [1 - p, p] or [0, score], and the framework gave the second of each. */
static q8_status add_first_class(const q8_converter *converter, const q8_tensor *scores,
                                 float *values, q8_error *err)
{
    const size_t rows = q8_tensor_count(scores) / 2;
    const float *ours = scores->data;
    bool are_raw = converter->is_widened;
    bool are_probabilities = converter->is_widened;
    for (size_t row = 0; row < rows; row++) {
        are_raw &= !(fabsf(ours[2 * row]) > 0);
        are_probabilities &= !(fabsf(ours[2 * row] + ours[2 * row + 1] - 1) > 1e-4F);
    }
    if (!are_raw && !are_probabilities)
        return q8_fail(err, Q8_ESHAPE,
                       "has one value for each row, which could be the score of either of the "
                       "model's two classes, or their difference; save both columns, as %s",
                       q8_shape_print(&scores->shape).text);
    for (size_t row = rows; row-- > 0;) {
        const float second = values[row];
        if (are_probabilities && (second < 0 || second > 1))
            return q8_fail(err, Q8_EINVAL,
                           "row %zu is %g, but the model gives probabilities; save those, and not "
                           "the scores before the sigmoid",
                           row, (double)second);
        values[2 * row] = are_probabilities ? 1 - second : 0;
        values[2 * row + 1] = second;
    }
    return Q8_OK;
}

static q8_status check_shape(const q8_tensor *given, const q8_tensor *scores, q8_error *err)
{
    if (fits(&given->shape, &scores->shape))
        return Q8_OK;
    q8_shape column = scores->shape;
    column.rank -= column.rank > 0;
    const bool is_column = fits(&given->shape, &column);
    if (is_column && given->dtype == Q8_FLOAT32 && q8_scores_width(scores) == 2)
        return Q8_OK;
    return q8_fail(err, Q8_ESHAPE, "has shape %s, but the model gives %s for these samples%s",
                   q8_shape_print(&given->shape).text, q8_shape_print(&scores->shape).text,
                   is_column ? "; save the scores of every class, and not the predicted classes"
                             : "");
}

q8_status q8_read_expected(q8_converter *converter, const q8_body *body, const q8_tensor *scores,
                           const float **values, q8_error *err)
{
    const q8_tensor *given;
    Q8_TRY(read_only_tensor(converter, body, &given, err));
    Q8_TRY(check_shape(given, scores, err));
    float *floats = q8_alloc(&converter->arena, q8_tensor_bytes(scores), err);
    Q8_TRY_ALLOC(floats, err);
    const size_t count = q8_tensor_count(given);
    const bool is_whole = count == q8_tensor_count(scores);
    bool are_zeros = true;
    for (size_t i = 0; i < count; i++) {
        floats[i] = (float)q8_number_at(given, i);
        are_zeros &= floats[i] == 0;
        if (!isfinite(floats[i]))
            return q8_fail(err, Q8_EINVAL, "row %zu holds NaN or infinity",
                           is_whole ? i / q8_scores_width(scores) : i);
    }
    if (are_zeros)
        return q8_fail(err, Q8_EINVAL,
                       "holds only zeros, and an error relative to those means nothing; save the "
                       "outputs of your framework for these samples");
    *values = floats;
    return is_whole ? Q8_OK : add_first_class(converter, scores, floats, err);
}
