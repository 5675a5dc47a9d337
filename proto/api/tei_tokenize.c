/* TEI's /tokenize, which does not run the model. */
#include "proto/api/dialects.h"
#include "proto/api/text_results.h"
#include "proto/json/items.h"

typedef struct {
    q8_call *call;
    q8_text_list texts;
    q8_tokenize_options options;
    size_t opened; /* how many texts the reply has begun */
} tokenizing;

/* A span counts in the prompt and the text together. */
static q8_bytes write_token_text(const tokenizing *self, size_t start, size_t stop, q8_json *json)
{
    const q8_bytes prompt = self->options.prompt;
    const char *text = self->texts.items[self->opened - 1].data;
    q8_json_begin_string(json, "text");
    if (start < prompt.size)
        q8_output_escaped(json->out, (const char *)prompt.data + start,
                          q8_min(stop, prompt.size) - start);
    start -= q8_min(start, prompt.size);
    stop -= q8_min(stop, prompt.size);
    return (q8_bytes){text + start, stop - start};
}

static q8_bytes write_token(const tokenizing *self, size_t token, q8_json *json)
{
    const q8_tokens *tokens = &self->call->tokens;
    const size_t start = tokens->spans[token].start;
    const size_t stop = tokens->spans[token].stop;
    q8_json_close_to(json, 2);
    q8_json_object(json, NULL);
    q8_json_integer(json, "id", tokens->ids[token]);
    q8_json_bool(json, "special", start == Q8_NO_SPAN);
    if (start != Q8_NO_SPAN) {
        q8_json_integer(json, "start", (int64_t)start);
        q8_json_integer(json, "stop", (int64_t)stop);
        return write_token_text(self, start, stop, json);
    }
    const char *name =
        q8_tokenizer_special_name(self->call->model->text->tokenizer, tokens->ids[token]);
    q8_json_string(json, "start", NULL);
    q8_json_string(json, "stop", NULL);
    q8_json_string(json, "text", name ? name : "");
    return (q8_bytes){0};
}

/* The opening of a text's list is an item too, since a text may have no tokens. */
static q8_bytes write_item(void *context, size_t item, q8_json *json)
{
    tokenizing *self = context;
    const size_t token = item - self->opened;
    if (token < (size_t)self->call->tokens.offsets[self->opened])
        return write_token(self, token, json);
    q8_json_close_to(json, 1);
    q8_json_array(json, NULL);
    self->opened++;
    return (q8_bytes){0};
}

static q8_status write_reply(void *context, q8_error *err)
{
    tokenizing *self = context;
    q8_call *call = self->call;
    const size_t items = self->texts.count + (size_t)call->tokens.offsets[self->texts.count];
    q8_json json = q8_json_reply_of(call);
    q8_json_array(&json, NULL);
    return q8_json_write_items(call->passes, &json, items, write_item, self, err);
}

q8_status q8_tei_tokenize(void *context, q8_error *err)
{
    q8_call *call = context;
    const q8_value *root = &call->body.root;
    tokenizing *self = q8_new_codec_state(call, sizeof *self, err);
    Q8_TRY_ALLOC(self, err);
    self->call = call;
    bool adds_specials = true;
    const char *prompt_name = NULL;
    Q8_TRY(q8_read_texts(call->passes->arena, root, "inputs", q8_read_nonempty_text, &self->texts,
                         err));
    Q8_TRY(q8_member_flag(root, "add_special_tokens", &adds_specials, err));
    if (q8_member_given(root, "prompt_name"))
        Q8_TRY(q8_member_string(root, "prompt_name", &prompt_name, err));
    Q8_TRY(q8_text_model_prompt(call->model->text, prompt_name, &self->options.prompt, err));
    self->options.omits_specials = !adds_specials;
    Q8_TRY(q8_find_token_spans(call, self->texts, &self->options, &call->tokens, err));
    return q8_passes_then(call->passes, write_reply, self, err);
}
