/* --cors-origin: the headers that let another site's pages read replies. */
#pragma once

#include "server/http/request.h"

/** Fails unless the text is an origin as browsers write it, since it could never match. */
q8_status q8_cors_check_origin(const char *origin, q8_error *err);

/** The request's Origin if the flag names it, or NULL. The result outlives the request. */
const char *q8_cors_named_origin(const q8_request *request);

/** If the request is a preflight, the method that it asks about; otherwise NULL. */
const char *q8_cors_preflight_method(const q8_request *request);

/** Allows POST, with any headers. */
q8_handler q8_cors_answer_preflight;

/** For every response, errors included. It allows only `request->allowed_origin`. */
void q8_cors_add_headers(const q8_request *request, struct MHD_Response *response);
