/* What a body holds, whatever its format: a tree whose tensors still lie where they arrived. */
#pragma once

#include "kernels/base/passes.h"
#include "kernels/base/tensor.h"

typedef enum {
    Q8_VALUE_NULL,
    Q8_VALUE_BOOL,
    Q8_VALUE_STRING,
    Q8_VALUE_NUMBERS, /* JSON text: one number, or arrays that hold nothing but numbers, or [] */
    Q8_VALUE_BINARY,  /* a tensor of a binary format */
    Q8_VALUE_LIST,
    Q8_VALUE_OBJECT,
    /* A list of Q8_LONG_LIST or more strings and nothing else, such as labels, in a ninth of the
     * memory. It has no `items`: use q8_value_strings() or q8_value_list(). */
    Q8_VALUE_STRINGS,
    Q8_VALUE_STRING_WITH_NUL, /* only from q8_read_json_with_texts() */
} q8_value_kind;

enum { Q8_LONG_LIST = 16384 };

typedef struct {
    const char **items;
    size_t count;
} q8_strings;

typedef struct q8_numbers q8_numbers;
typedef struct q8_binary q8_binary;
typedef struct q8_member_index q8_member_index;

typedef struct q8_value {
    q8_value_kind kind;
    bool truth;         /* BOOL */
    const char *key;    /* of a member of an object; unique there, and valid UTF-8 */
    const char *string; /* STRING; valid UTF-8 */
    union {             /* by kind */
        size_t length;  /* of a string from q8_read_json_with_texts(); otherwise 0 */
        const q8_numbers *numbers;
        const q8_binary *binary;
        const q8_strings *strings;
        const q8_member_index *index; /* OBJECT, or NULL; ignored once `items` or `count` changes */
    };
    struct q8_value *items; /* LIST and OBJECT, in the order written */
    size_t count;
    const char *query_text; /* the text that q8_value_from_query() read it from, or NULL */
    const struct q8_value *scale, *zero_point; /* see q8_value_attach_qparams() */
} q8_value;

/** A member of an object; NULL if it is absent, or if `object` is NULL or no object. */
const q8_value *q8_value_member(const q8_value *object, const char *key);

/** Makes a LIST or an OBJECT of `count` nulls. */
q8_status q8_value_container(q8_arena *arena, q8_value_kind kind, size_t count, q8_value *out,
                             q8_error *err);

/** Readies a finished object for look-ups. A repeated key is Q8_EMALFORMED. */
q8_status q8_index_members(q8_arena *arena, q8_value *object, q8_error *err);

/** q8_value_member() for the first `length` bytes of `key`. */
const q8_value *q8_find_member(const q8_value *object, const char *key, size_t length);

/** An OBJECT with no members and room for `capacity`. */
q8_status q8_fields_new(q8_arena *arena, size_t capacity, q8_value *out, q8_error *err);

/** Adds a member for which there is room. */
void q8_fields_put(q8_value *object, const char *key, const q8_value *value);
void q8_fields_put_string(q8_value *object, const char *key, const char *text);

/** Removes a member and returns true, if there is one. */
bool q8_fields_take(q8_value *object, const char *key, q8_value *out);

static inline q8_value q8_string_value(const char *text)
{
    return (q8_value){.kind = Q8_VALUE_STRING, .string = text};
}
