/* What makes a model take texts: its tokenizer, and how tokens become its graph's inputs. */
#pragma once

#include "kernels/graph/graph.h"
#include "proto/formats/write.h"
#include "proto/text/tokenizer.h"

/* The key of safetensors metadata that holds a text model's settings as JSON, and the uint8 tensor
 * that holds its tokenizer.json. */
#define Q8_TEXT_SETTINGS_KEY "q8d_text"
#define Q8_TOKENIZER_TENSOR "q8d_tokenizer"

/* How the warning begins that says why a folder is only a set of weights. */
#define Q8_NO_TEXT_MODEL "The folder does not run as a text model: "

typedef enum { Q8_TASK_EMBED, Q8_TASK_RERANK, Q8_TASK_CLASSIFY } q8_task;

extern const q8_word q8_task_words[];

/** The int32 vectors that its graph may take. The first three have a value for each token. */
enum {
    Q8_INPUT_IDS,
    Q8_INPUT_POSITIONS,
    Q8_INPUT_TYPES,
    Q8_INPUT_OFFSETS, /* where each text begins, and where the last one ends */
    Q8_INPUT_SKIP,    /* for each text, how many of its first tokens are its prompt's */
    Q8_TEXT_MODEL_INPUTS,
};

extern const char *const q8_text_input_names[Q8_TEXT_MODEL_INPUTS];

/** Its graph has one output, float32 [texts, width]: embeddings, or logits. */
typedef struct {
    q8_task task;
    size_t max_tokens;
    const char *pooling; /* the mode of its `pool` step */
    bool is_normalized;  /* its last step gives each row a length of 1 */
    bool is_multi_label; /* each logit stands for a probability of its own */
    const q8_metadata *prompts;
    size_t prompt_count;
    const char *default_prompt;                                /* the text, or "" */
    bool lowercases, cuts_left, omits_specials, drops_unknown; /* see q8_tokenize_options */
    bool ignores_types;                                        /* every token has the type 0 */
    /* Positions count from 0, unless it has a padding id. Then that id has itself as its position,
     * and the other tokens count on from there. */
    bool has_padding_id;
    size_t padding_id;

    /* The rest is not among its settings. */
    const q8_tokenizer *tokenizer;
    const char *settings; /* as JSON */
    size_t width;
    size_t work_per_token;                    /* the multiply-adds of its layers */
    size_t input_slots[Q8_TEXT_MODEL_INPUTS]; /* Q8_NONE for those that the graph does not take */
} q8_text_model;

/** The first part of a text model as the JSON that its file holds, or NULL. */
const char *q8_text_settings_write(q8_arena *arena, const q8_text_model *model, q8_error *err);

/** Fills in `prompts` from an OBJECT of strings, which it refers to, or from nothing. */
q8_status q8_text_prompts_read(q8_arena *arena, const q8_value *prompts, q8_text_model *model,
                               q8_error *err);

/** Gives a graph's inputs the specs of an example, on which q8_graph_check() can plan it. */
q8_status q8_text_model_declare_inputs(q8_graph *graph, q8_error *err);

/** Makes one in the arena of that graph, once it is compiled, from the JSON of its settings. */
q8_status q8_text_model_load(q8_passes *passes, const q8_graph *graph, const char *settings,
                             q8_text_model **model, q8_error *err);

/** Checks the graph's output, whose `width` it fills in, and the length limit. */
q8_status q8_text_model_check(q8_text_model *model, const q8_graph *graph,
                              const q8_tensor_spec *specs, q8_error *err);

/** How it tokenizes a text that has no prompt. */
q8_tokenize_options q8_text_model_options(const q8_text_model *model);

/** Finds a prompt's text; a NULL name gives the default. The failure lists the names. */
q8_status q8_text_model_prompt(const q8_text_model *model, const char *name, q8_bytes *prompt,
                               q8_error *err);
