/* How a layer keeps its float weights. */
#ifndef Q8_PRECISION_H
#define Q8_PRECISION_H

typedef enum {
    /** Weights and inputs are rounded to int8, with one scale for each row. */
    Q8_PRECISION_INT8 = 0,
    /** The same after a Hadamard rotation, which keeps outliers from ruining a row's scale. */
    Q8_PRECISION_ROTATED = 1,
    /** Nothing is quantized. It takes four times the memory. */
    Q8_PRECISION_FLOAT32 = 2
} q8_precision;

#endif
