/* What makes a model take texts: its tokenizer, and how tokens become its graph's inputs. */
#pragma once

#include "proto/formats/write.h"
#include "proto/text/tokenizer.h"

typedef enum { Q8_TASK_EMBED, Q8_TASK_RERANK, Q8_TASK_CLASSIFY } q8_task;

extern const q8_word q8_task_words[];

/** Its graph has one output, float32 [texts, width]: embeddings, or logits. */
typedef struct {
    q8_task task;
    size_t max_tokens, width;
    const q8_tokenizer *tokenizer;
    const char *pooling; /* the mode of its last `pool` step */
    bool is_normalized;  /* its last step gives each row a length of 1 */
    const q8_metadata *prompts;
    size_t prompt_count;
    const char *default_prompt; /* the text, or "" */
} q8_text_model;

/** Finds a prompt's text; a NULL name gives the default. The failure lists the names. */
q8_status q8_text_model_prompt(const q8_text_model *model, const char *name, q8_bytes *prompt,
                               q8_error *err);
