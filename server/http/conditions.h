/*
 * Entity tags, If-Match and If-None-Match (RFC 9110, section 13). A model's tag is its checksum.
 * Its file is other bytes than its description, so the file's tag has a suffix.
 */
#pragma once

#include "server/http/request.h"

#define Q8_FILE_TAG_SUFFIX ".safetensors"

/**
 * Fails with Q8_EPRECONDITION if the request's conditions rule out the model that its path names.
 * `checksum` is NULL if there is none. Either of a model's tags stands for the model.
 */
q8_status q8_check_conditions(const q8_request *request, const char *checksum, q8_error *err);

/** For a GET of `request->model`: makes the status 304 if the client has the reply, and tells. */
bool q8_answer_if_unmodified(q8_request *request);
