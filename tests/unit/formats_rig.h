/* What the suites of the body formats share. Check's fixture releases the arena after each test. */
#ifndef Q8_TESTS_FORMATS_RIG_H
#define Q8_TESTS_FORMATS_RIG_H

#include <string.h>

#include "proto/formats/write.h"
#include "suite.h"

extern q8_arena arena;
extern q8_passes passes;
extern q8_error err;
extern size_t tiles_run; /* by finish_passes(), in this test */

#define ASSERT_OK(call) ck_assert_msg((call) == Q8_OK, "%s", err.message)

/** Asserts a failure with this status, whose message holds `words`. */
void assert_failure(q8_status status, q8_status expected, const char *words);

/** A test case with the fixture, added to a new suite. */
TCase *formats_case(const char *name, Suite **suite);

/** Runs the work one tile at a time; backwards where the order is free. */
q8_status finish_passes(void);

q8_bytes text_bytes(const char *text);
q8_bytes joined(q8_output *out);

/** Reads a copy of exactly that size, `misalignment` bytes off an aligned address. */
q8_status read_body(q8_bytes bytes, size_t misalignment, q8_body *body);

q8_status read_tensor(const q8_value *value, q8_tensor_reading reading, q8_tensor *tensor);

/** Reads a body, attaches parameters, and converts its member "x", or else the whole of it. */
q8_status tensor_of_body(q8_bytes bytes, q8_tensor_reading reading, q8_tensor *tensor);

/** The tensor in JSON, with ' for each ". */
const char *show(const q8_tensor *tensor);

/** A copy with " for each ', which spares the tests their backslashes. */
char *json(const char *text);

/** Runs `task` with each allocation failing in turn, and then with none. */
void fail_each_allocation(q8_status (*task)(q8_bytes), q8_bytes input);

#endif
