/* The readers behind q8_read_body(). */
#ifndef Q8_FILES_H
#define Q8_FILES_H

#include "proto/formats/read.h"

#define Q8_NPY_MAGIC "\x93NUMPY"
#define Q8_SAFETENSORS_METADATA "__metadata__"
#define Q8_CURL_ADVICE "with curl, send a file as --data-binary @FILE or -T FILE"
#define Q8_ROWS_EXAMPLE "{\"input\": [[1, 2], [3, 4]]}"
#define Q8_FRAME_ADVICE "json.dumps({'input': df.to_numpy('float32').tolist()})"

enum { Q8_SAFETENSORS_LENGTH_BYTES = 8 };

/** q8_read_json() with another limit than Q8_MAX_JSON_VALUES. */
q8_status q8_read_json_within(q8_work *work, q8_bytes text, size_t max_values, q8_value *out,
                              q8_error *err);

q8_status q8_read_npy(q8_arena *arena, q8_bytes file, q8_value *out, q8_error *err);
q8_status q8_read_npz(q8_work *work, q8_bytes file, q8_value *out, q8_error *err);

/** The length of the header has been seen to fit. */
q8_status q8_read_safetensors(q8_work *work, q8_bytes file, size_t max_values, q8_body *out,
                              q8_error *err);

/** Fails, with advice, if a body that is no binary format cannot be JSON either. */
q8_status q8_refuse_foreign_body(q8_bytes body, q8_error *err);

/** Fails, with advice, if UTF-8 text starts like CSV or another table. */
q8_status q8_refuse_table(q8_bytes text, q8_error *err);

/** What probably wrote the invalid JSON at `at`, and what to do instead; or NULL. */
const char *q8_syntax_advice(q8_bytes document, const char *at);

/** Fails, with advice, if the name of a zip archive's entry gives away another kind of file. */
q8_status q8_refuse_foreign_entry(const char *name, q8_error *err);

#endif
