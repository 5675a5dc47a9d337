/* Models and calls without a server. Their JSON has ' for each ", and lives in the one arena. */
#ifndef Q8_TESTS_CALLS_RIG_H
#define Q8_TESTS_CALLS_RIG_H

#include "formats_rig.h"
#include "proto/call/call.h"

#define TEXT(...) q8_sprintf(&arena, &err, __VA_ARGS__)

/** The scalar kernels, and no limits. */
const q8_runtime *test_runtime(void);

/** A test case, added to a new suite, that releases the models and calls of each test. */
TCase *calls_case(const char *name, Suite **suite);

/** A copy in which each "<2,3>" is an array of that shape, of new random digits from 1 to 9. */
char *expanded(const char *text);

/** The graph of a document as it is written: not checked, and not compiled. */
q8_graph *read_graph(const char *document);

const q8_model *load_model(const char *document);

typedef struct {
    q8_arena arena;
    q8_passes passes;
    q8_reply reply;
    q8_call call;
} test_call;

/** An infer call that has not begun. Its passes are its own, unless the caller changes that. */
test_call *new_call(const q8_model *model, const char *body, const char *query);

/** Asserts that a finished call has the reply that `body` and its query get alone. */
void assert_lone_reply(test_call *finished, const char *body);

#endif
