/* The targets for tokenizer files and for texts. */
#include <unistr.h>

#include "../unit/sample_tokenizers.h"
#include "proto/text/tokenizer.h"
#include "targets.h"

static q8_status load(q8_passes *passes, q8_bytes json, const q8_tokenizer **out, q8_error *err)
{
    Q8_TRY(q8_tokenizer_load(passes, json, passes->arena, out, err));
    return q8_passes_finish(passes, err);
}

static q8_status tokenize(q8_passes *passes, const q8_tokenizer *tokenizer, q8_text text,
                          q8_tokenize_options options, q8_tokens *out, q8_error *err)
{
    options.wants_spans = true;
    Q8_TRY(q8_tokenize(passes, tokenizer, &text, 1, &options, out, err));
    Q8_TRY(q8_passes_finish(passes, err));
    const q8_tokenizer_sizes sizes = q8_tokenizer_sizes_of(tokenizer);
    const size_t bytes = q8_max(options.prompt.size + text.first.size, text.second.size);
    if (options.max_tokens && (size_t)out->offsets[1] > options.max_tokens)
        fuzz_fail("%d tokens are more than the limit", out->offsets[1]);
    for (int32_t i = 0; i < out->offsets[1]; i++) {
        const q8_span span = out->spans[i];
        if ((size_t)out->ids[i] >= sizes.id_limit || (size_t)out->types[i] >= sizes.type_limit)
            fuzz_fail("token %d has the id %d and the type %d", i, out->ids[i], out->types[i]);
        if (span.start == Q8_NO_SPAN ? !q8_tokenizer_special_name(tokenizer, out->ids[i])
                                     : span.start > span.stop || span.stop > bytes)
            fuzz_fail("token %d spans %zu to %zu", i, span.start, span.stop);
    }
    return Q8_OK;
}

static void compare(const q8_tokens *part, const q8_tokens *whole, size_t first, size_t count)
{
    if ((size_t)part->offsets[1] != count ||
        memcmp(part->ids, whole->ids + first, count * sizeof *part->ids) != 0 ||
        memcmp(part->spans, whole->spans + first, count * sizeof *part->spans) != 0)
        fuzz_fail("the tokens are not those from %zu of the whole text", first);
}

/* Neither a cut nor the place where the prompt ends may change a token. */
static q8_status check_text(q8_passes *passes, const q8_tokenizer *tokenizer, q8_bytes text,
                            size_t split, q8_tokenize_options options, q8_error *err)
{
    const uint8_t *bytes = text.data;
    while (split < text.size && (bytes[split] & 0xC0) == 0x80)
        split++;
    const q8_bytes head = {bytes, split};
    const q8_bytes tail = {bytes + split, text.size - split};
    q8_tokens tokens;
    Q8_TRY(tokenize(passes, tokenizer, (q8_text){head, tail}, options, &tokens, err));

    const size_t limit = options.max_tokens;
    options.omits_specials = true;
    options.max_tokens = 0;
    q8_tokens whole;
    Q8_TRY(tokenize(passes, tokenizer, (q8_text){.first = text}, options, &whole, err));
    options.max_tokens = limit;
    options.prompt = head;
    Q8_TRY(tokenize(passes, tokenizer, (q8_text){.first = tail}, options, &tokens, err));
    const size_t count = (size_t)whole.offsets[1];
    const size_t kept = limit ? q8_min(limit, count) : count;
    compare(&tokens, &whole, options.cuts_left ? count - kept : 0, kept);
    if (tokens.cut_count != (kept < count))
        fuzz_fail("%zu of %zu tokens are kept, and %zu texts cut", kept, count, tokens.cut_count);
    return Q8_OK;
}

/* An input that starts with a brace is a tokenizer.json, and any other is a vocab.txt. */
q8_status fuzz_tokenizer(q8_passes *passes, q8_bytes input, q8_error *err)
{
    static const char text[] = "aab [SEP]  <m> Ab's $1\0\r\n\u200b\ufb01\uff21\u3000a\u0301\u0316 "
                               "\u732b\ud55c \U0001F469\u200d\u2764<s>bb aaaaaaaaaaaa ";
    if (!q8_starts_with(input.data, input.size, "{"))
        Q8_TRY(q8_vocab_to_tokenizer_json(passes->arena, input, NULL, &input, err));
    const q8_tokenizer *tokenizer = NULL;
    Q8_TRY(load(passes, input, &tokenizer, err));
    return check_text(passes, tokenizer, (q8_bytes){text, sizeof text - 1}, 9,
                      (q8_tokenize_options){.max_tokens = 33}, err);
}

static q8_status load_sample(q8_passes *passes, size_t number, const q8_tokenizer **out,
                             q8_error *err)
{
    static const char *const samples[] = {SAMPLE_WORDPIECE, SAMPLE_UNIGRAM, SAMPLE_BPE};
    const char *sample = samples[number % Q8_LENGTH(samples)];
    char *json = q8_copy(passes->arena, sample, strlen(sample), err);
    Q8_TRY_ALLOC(json, err);
    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';
    return load(passes, (q8_bytes){json, strlen(json)}, out, err);
}

/* Four bytes choose the tokenizer, the options and a split. The rest is text, to be repeated. */
q8_status fuzz_texts(q8_passes *passes, q8_bytes input, q8_error *err)
{
    enum { SAMPLE, FLAGS, LIMIT, SPLIT, HEADER_BYTES, REPEATED_BYTES = 1500 };
    const uint8_t *header = input.data;
    if (input.size <= HEADER_BYTES)
        return q8_fail(err, Q8_EMALFORMED, "there is no text");
    const size_t size = input.size - HEADER_BYTES;
    const size_t repeats = header[FLAGS] & 8 ? q8_ceil_div(REPEATED_BYTES, size) : 1;
    uint8_t *text = q8_alloc(passes->arena, size * repeats, err);
    Q8_TRY_ALLOC(text, err);
    memcpy(text, header + HEADER_BYTES, size);
    for (const uint8_t *bad = text; (bad = u8_check(bad, size - (size_t)(bad - text)));)
        text[bad - text] = ' ';
    for (size_t i = 1; i < repeats; i++)
        memcpy(text + i * size, text, size);

    const q8_tokenizer *tokenizer = NULL;
    Q8_TRY(load_sample(passes, header[SAMPLE], &tokenizer, err));
    const q8_tokenize_options options = {.max_tokens = header[LIMIT],
                                         .cuts_left = header[FLAGS] & 1,
                                         .drops_unknown = header[FLAGS] & 2,
                                         .lowercases = header[FLAGS] & 4};
    return check_text(passes, tokenizer, (q8_bytes){text, size * repeats},
                      size * repeats * header[SPLIT] / UINT8_MAX, options, err);
}
