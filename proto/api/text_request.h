/* Reading a request for a text model: what all codecs share. */
#pragma once

#include "proto/api/members.h"
#include "proto/call/texts.h"

/** The keys that q8_bind_texts() reads. */
enum { Q8_TEXT_SETTINGS = 3 };

extern const char *const q8_text_setting_names[Q8_TEXT_SETTINGS];

typedef struct {
    q8_bytes *items;
    size_t count;
} q8_text_list;

/** Reads JSON into the call's body. Anything else is refused as not being text. */
q8_status q8_read_text_body(q8_call *call, q8_bytes json, q8_error *err);

typedef q8_status q8_text_reader(const q8_value *value, q8_bytes *text, q8_error *err);

/** Both take a string. The text does not lie in the body. */
q8_text_reader q8_read_text, q8_read_nonempty_text;

/** Makes a LIST of a list of 1 to Q8_MAX_TEXTS items, or of one string. */
q8_status q8_list_texts(const q8_value *value, q8_value *list, q8_error *err);

q8_status q8_text_list_new(q8_arena *arena, size_t count, q8_text_list *out, q8_error *err);

/** Reads a required member with q8_list_texts(), and each of its items with `read_item`. */
q8_status q8_read_texts(q8_arena *arena, const q8_value *object, const char *key,
                        q8_text_reader *read_item, q8_text_list *out, q8_error *err);

/** Reads the required member "query" as a list of one text. */
q8_status q8_read_query_text(q8_arena *arena, const q8_value *object, q8_text_list *out,
                             q8_error *err);

/**
 * Calls q8_call_bind_texts() with the settings in an OBJECT. `seconds` is empty, or has one for
 * each of `firsts`, or any number for its only text. `options` may be NULL.
 */
q8_status q8_bind_texts(q8_call *call, q8_text_list firsts, q8_text_list seconds,
                        const q8_value *settings, const q8_value *options, q8_error *err);

/** Like q8_call_bind_model(): `arguments` has `input`, `pair`, `top_k` and the settings. */
q8_status q8_bind_text_arguments(q8_call *call, const q8_value *arguments, q8_error *err);

/** Adds the passes that tokenize texts as the call's model does, with spans. Completes `options`.
 */
q8_status q8_find_token_spans(q8_call *call, q8_text_list list, q8_tokenize_options *options,
                              q8_tokens *tokens, q8_error *err);

/** Gives the call a zeroed `codec_state`, and returns it; or NULL. */
static inline void *q8_new_codec_state(q8_call *call, size_t size, q8_error *err)
{
    return call->codec_state = q8_alloc_zeroed(call->passes->arena, 1, size, err);
}
