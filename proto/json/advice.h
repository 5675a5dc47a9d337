/* Errors for text that is not JSON, with what to send instead. */
#pragma once

#include "kernels/base/status.h"
#include "proto/base/bytes.h"

#define Q8_CURL_ADVICE "with curl, send a file as --data-binary @FILE or -T FILE"
#define Q8_ROWS_EXAMPLE "{\"input\": [[1, 2], [3, 4]]}"
#define Q8_FRAME_ADVICE "json.dumps({'input': df.to_numpy('float32').tolist()})"

/** Fails, with advice, if UTF-8 text starts like CSV or another table. */
q8_status q8_refuse_table(q8_bytes text, q8_error *err);

/** Fills in a Q8_EMALFORMED with the line and column of `at`, and the text that leads up to it. */
void q8_error_syntax(q8_error *err, q8_bytes document, const char *at, const char *problem);
#define q8_fail_syntax(err, ...) (q8_error_syntax(err, __VA_ARGS__), Q8_EMALFORMED)
