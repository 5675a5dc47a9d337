#include "kernels/op_support/broadcast.h"

/* A run stays in the first-level cache while an operator goes over it several times. */
enum { LONGEST_RUN = 2048, RUN_NS = 20 };

/* Adjacent axes of the output along which the same operands are repeated. */
typedef struct {
    size_t length;
    size_t strides[Q8_MOST_OPERANDS]; /* 0 where an operand is repeated */
} joined_axis;

typedef struct {
    const q8_node *node;
    q8_run_fn *run;
    const q8_tensor *tensors[Q8_MOST_OPERANDS];
    size_t count, axis_count;
    joined_axis *axes; /* the innermost first */
} walk;

static q8_status walk_runs(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    const walk *self = context;
    for (size_t at = begin, stop; at < end; at = stop) {
        stop = q8_row_end(at, q8_min(end, at + LONGEST_RUN), self->axes[0].length);
        size_t offsets[Q8_MOST_OPERANDS] = {0};
        size_t rest = at;
        for (const joined_axis *axis = self->axes; rest; rest /= axis->length, axis++) {
            for (size_t i = 0; i < self->count; i++)
                offsets[i] += rest % axis->length * axis->strides[i];
        }
        q8_broadcast operands[Q8_MOST_OPERANDS] = {0};
        for (size_t i = 0; i < self->count; i++) {
            if (self->tensors[i])
                operands[i] = (q8_broadcast){q8_address_at(self->tensors[i], offsets[i]),
                                             self->axes[0].strides[i] == 0};
        }
        self->run(self->node, operands, stop - at, q8_address_at(self->node->outputs[0], at));
    }
    return Q8_OK;
}

static void join_axes(walk *self, const q8_shape *shape, const q8_broadcast_operand *operands)
{
    size_t passed[Q8_MOST_OPERANDS] = {1, 1, 1, 1}; /* elements of each, in the axes so far */
    self->axes[0] = (joined_axis){.length = 1};
    for (int from_end = 0; from_end < shape->rank; from_end++) {
        joined_axis next = {.length = q8_length_from_end(shape, from_end)};
        if (next.length == 1)
            continue;
        joined_axis *last = self->axis_count ? &self->axes[self->axis_count - 1] : NULL;
        bool joins = last != NULL;
        for (size_t i = 0; i < self->count; i++) {
            const size_t length = q8_length_from_end(&operands[i].shape, from_end);
            next.strides[i] = length == 1 ? 0 : passed[i];
            passed[i] = q8_size_mul(passed[i], length);
            joins = joins && !last->strides[i] == !next.strides[i];
        }
        if (joins)
            last->length = q8_size_mul(last->length, next.length);
        else
            self->axes[self->axis_count++] = next;
    }
}

q8_status q8_plan_broadcast(q8_node *node, const q8_shape *shape,
                            const q8_broadcast_operand *operands, size_t count, q8_run_fn *run,
                            q8_error *err)
{
    Q8_TRY(q8_plan_output(node, 0, Q8_FLOAT32, shape, err));
    walk self = {.node = node, .run = run, .count = count};
    self.axes = q8_alloc(node->arena, ((size_t)shape->rank + 1) * sizeof *self.axes, err);
    Q8_TRY_ALLOC(self.axes, err);
    for (size_t i = 0; i < count; i++)
        self.tensors[i] = operands[i].tensor;
    join_axes(&self, shape, operands);

    const size_t elements = q8_shape_count(shape);
    const size_t runs = elements / q8_max(self.axes[0].length, 1);
    const size_t run_ns = RUN_NS + 5 * self.axis_count;
    const q8_pass pass = {.run = walk_runs,
                          Q8_COPY_OF(self),
                          .tiles = elements,
                          .cost_ns = q8_size_add(elements / 2, q8_size_mul(runs, run_ns))};
    return q8_plan_pass(node, &pass, err);
}
