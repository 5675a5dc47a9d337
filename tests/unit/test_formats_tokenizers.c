/* Tokenizers, on small files. tests/http/test_tokenizers.py compares published ones. */
#include <stdio.h>

#include "formats_rig.h"
#include "proto/json/read.h"
#include "proto/text/tokenizer.h"
#include "sample_tokenizers.h"

/* Its pieces are single characters, so its tokens show what the other parts have done. */
#define WITH(parts)                                                 \
    "{" parts ",'model':{'type':'BPE','unk_token':'?','merges':[]," \
    "'vocab':{'?':0,'a':1,'b':2,' ':3,'_':4,'á':5,'\\u0301':6,'\\u0316':7,'한':8,'-':9}}}"

#define WORD_PIECES(members) "{'model':{'type':'WordPiece'," members "}}"

static q8_status try_load(q8_bytes text, const q8_tokenizer **out)
{
    Q8_TRY(q8_tokenizer_load(&passes, text, &arena, out, &err));
    return q8_passes_finish(&passes, &err);
}

static const q8_tokenizer *load(const char *text)
{
    const q8_tokenizer *tokenizer = NULL;
    ASSERT_OK(try_load(text_bytes(json(text)), &tokenizer));
    return tokenizer;
}

static q8_status try_tokenize(const q8_tokenizer *tokenizer, const q8_text *texts, size_t count,
                              q8_tokenize_options options, q8_tokens *out)
{
    Q8_TRY(q8_tokenize(&passes, tokenizer, texts, count, &options, out, &err));
    return finish_passes();
}

static q8_tokens tokenize(const q8_tokenizer *tokenizer, q8_text text, q8_tokenize_options options)
{
    q8_tokens tokens;
    ASSERT_OK(try_tokenize(tokenizer, &text, 1, options, &tokens));
    return tokens;
}

static q8_text single(const char *text)
{
    return (q8_text){.first = text_bytes(text)};
}

/* Each token as ID, then /TYPE unless that is 0, then @START-STOP if it has a span. */
static const char *describe(q8_tokens tokens)
{
    q8_output out = {.arena = &arena};
    for (int32_t i = 0; i < tokens.offsets[1]; i++) {
        q8_output_printf(&out, i ? " %d" : "%d", tokens.ids[i]);
        if (tokens.types[i])
            q8_output_printf(&out, "/%d", tokens.types[i]);
        if (tokens.spans && tokens.spans[i].start != Q8_NO_SPAN)
            q8_output_printf(&out, "@%zu-%zu", tokens.spans[i].start, tokens.spans[i].stop);
    }
    return q8_output_join(&out, &err);
}

static char *repeated(const char *text, size_t count)
{
    char *out = q8_alloc_zeroed(&arena, strlen(text) * count + 1, 1, &err);
    ck_assert_ptr_nonnull(out);
    for (char *at = out; count--;)
        at = stpcpy(at, text);
    return out;
}

static const struct {
    const char *file, *text, *tokens;
} examples[] = {
    {SAMPLE_WORDPIECE, "", "1 2"},
    {SAMPLE_WORDPIECE, "ÁBa$b", "1 5@0-3 6@3-4 8@4-5 4@5-6 2"},
    {SAMPLE_WORDPIECE, "a猫b\vb abc", "1 3@0-1 9@1-4 12@4-7 0@8-11 2"},
    {SAMPLE_WORDPIECE, "aaaaaaaaaaaa b", "1 0@0-12 4@13-14 2"},
    {SAMPLE_WORDPIECE, "a[SEP][sep]", "1 3@0-1 2@1-6 0@6-7 0@7-10 0@10-11 2"},
    {SAMPLE_WORDPIECE, "NEW york a \t<m> abb", "1 10@0-8 3@9-10 11@10-16 5@16-18 7@18-19 2"},
    {SAMPLE_UNIGRAM, "aab", "6@0-1 7@1-3 1"},
    {SAMPLE_UNIGRAM, "baaa", "2@0-1 4@0-1 3@1-2 5@2-4 1"},
    {SAMPLE_UNIGRAM, "axyz<s>b  ", "6@0-1 0@1-4 1@4-7 2@7-8 4@7-8 1"},
    {SAMPLE_UNIGRAM, "\ufb01\u200b\u3000 \uff21", "2@0-3 8@0-6 2@9-10 9@10-13 1"},
    {SAMPLE_BPE, "aab aaa", "0 9@0-3 5@4-4 6@4-6 3@6-7 1"},
    {SAMPLE_BPE, "a\u0301  a\u3000<m>xy", "0 12@0-1 5@4-4 8@5-6 14@9-12 2@12-13 2@13-14 1"},
    {WITH("'normalizer':{'type':'NFD'}"), "á\u0316", "1@0-2 7@2-4 6@2-4"},
    {WITH("'normalizer':{'type':'NFC'}"), "a\u0316\u0301\u1112\u1161\u11ab", "5@0-1 7@3-5 8@5-8"},
    {WITH("'normalizer':{'type':'NFKD'}"), "\u00aa", "1@0-2"},
    {WITH("'normalizer':{'type':'Lowercase'}"), "Á\u0130", "5@0-2 0@2-4 0@2-4"},
    {WITH("'normalizer':{'type':'StripAccents'}"), "áa\u0301", "5@0-2 1@2-3"},
    {WITH("'normalizer':{'type':'Strip'}"), "\n a b ", "1@2-3 3@3-4 2@4-5"},
    {WITH("'normalizer':{'type':'Replace','pattern':{'String':'aa'},'content':'b-'}"), "aaa",
     "2@1-2 9@1-2 1@2-3"},
    {WITH("'normalizer':{'type':'Replace','pattern':{'Regex':'\\\\s+'},'content':'_'}"), "\n\ta ",
     "4@1-2 1@2-3 4@3-4"},
    {WITH("'pre_tokenizer':{'type':'Sequence','pretokenizers':[{'type':'Whitespace'},"
          "{'type':'Metaspace','replacement':'_'}]}"),
     "ab-- a", "4@0-1 1@0-1 2@1-2 4@2-3 9@2-3 9@3-4 4@5-6 1@5-6"},
    {WITH("'pre_tokenizer':{'type':'Sequence','pretokenizers':[{'type':'WhitespaceSplit'},"
          "{'type':'Metaspace','replacement':'_','prepend_scheme':'first'}]}"),
     "a b", "4@0-1 1@0-1 2@2-3"},
    {WITH("'truncation':{'max_length':1},'padding':{'strategy':{'Fixed':9}}"), "ab", "1@0-1 2@1-2"},
};

START_TEST(each_part_gives_its_tokens_and_spans)
{
    const q8_tokens tokens = tokenize(load(examples[_i].file), single(examples[_i].text),
                                      (q8_tokenize_options){.wants_spans = true});
    ck_assert_str_eq(describe(tokens), examples[_i].tokens);
}
END_TEST

static const struct {
    const char *file, *first, *second;
    q8_tokenize_options options;
    const char *tokens;
} with_options[] = {
    {SAMPLE_WORDPIECE, "a", "b", {.max_tokens = 0}, "1 3 2 4/1 2/1"},
    {SAMPLE_WORDPIECE, "a", "b", {.omits_specials = true}, "3 4/1"},
    {SAMPLE_WORDPIECE, "a", "", {.max_tokens = 3}, "1 2 2/1"},
    {SAMPLE_WORDPIECE, "a b $", NULL, {.max_tokens = 4}, "1 3 4 2"},
    {SAMPLE_WORDPIECE, "a b $", NULL, {.max_tokens = 4, .cuts_left = true}, "1 4 8 2"},
    {SAMPLE_WORDPIECE, "x a y b $", NULL, {.max_tokens = 4, .drops_unknown = true}, "1 3 4 2"},
    {SAMPLE_WORDPIECE,
     "b",
     "b",
     {.prompt = {"a", 1}, .wants_spans = true},
     "1 5@0-2 2 4/1@0-1 2/1"},
    {SAMPLE_UNIGRAM, "a", "ab", {.max_tokens = 0}, "2/2 7/2 1/1 6"},
    {SAMPLE_UNIGRAM, "A", NULL, {.lowercases = true}, "6 1"},
    {SAMPLE_BPE, "a", "b", {.max_tokens = 0}, "0 3 1 1 4 1"},
};

START_TEST(pairs_and_options_are_followed)
{
    q8_text text = single(with_options[_i].first);
    if (with_options[_i].second)
        text.second = text_bytes(with_options[_i].second);
    const q8_tokens tokens = tokenize(load(with_options[_i].file), text, with_options[_i].options);
    ck_assert_str_eq(describe(tokens), with_options[_i].tokens);
}
END_TEST

START_TEST(a_nul_is_a_character)
{
    const q8_text text = {.first = {"a\0b", 3}};
    const q8_tokenize_options options = {.omits_specials = true};
    ck_assert_str_eq(describe(tokenize(load(SAMPLE_WORDPIECE), text, options)), "5");
    ck_assert_str_eq(describe(tokenize(load(SAMPLE_UNIGRAM), text, options)), "6 0 4");
    ck_assert_str_eq(describe(tokenize(load(SAMPLE_BPE), text, options)), "3 13 4");
}
END_TEST

START_TEST(sizes_and_names_cover_added_and_special_tokens)
{
    const q8_tokenizer *tokenizer = load(SAMPLE_WORDPIECE);
    const q8_tokenizer_sizes sizes = q8_tokenizer_sizes_of(tokenizer);
    ck_assert_mem_eq(&sizes, (&(q8_tokenizer_sizes){13, 2, 2, 3}), sizeof sizes);
    ck_assert_str_eq(q8_tokenizer_special_name(tokenizer, 1), "[CLS]");
    ck_assert_str_eq(q8_tokenizer_special_name(tokenizer, 10), "New York");
    ck_assert_ptr_null(q8_tokenizer_special_name(tokenizer, 3));
    const q8_text text = single("a");
    q8_tokens tokens;
    assert_failure(
        try_tokenize(tokenizer, &text, 1, (q8_tokenize_options){.max_tokens = 1}, &tokens),
        Q8_EINVAL, "2 special");
}
END_TEST

/* The texts share their first, and are long enough to be read in several parts. */
START_TEST(pairs_are_cut_from_the_longer_text)
{
    static const size_t lengths[] = {0, 1, 4, 5, 6, 11, 12, 700, 699, 701, 2000, 3};
    enum { COUNT = Q8_LENGTH(lengths) };
    const size_t first_length = lengths[_i / 2];
    const size_t budget = 10 + (size_t)_i % 2;
    const q8_bytes first = text_bytes(repeated("a ", first_length));
    q8_text texts[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        texts[i] = (q8_text){first, text_bytes(repeated("b ", lengths[i]))};
    q8_tokens tokens;
    const q8_tokenize_options options = {.max_tokens = budget + 3};
    ASSERT_OK(try_tokenize(load(SAMPLE_WORDPIECE), texts, COUNT, options, &tokens));
    size_t cut_count = 0;
    for (size_t i = 0; i < COUNT; i++) {
        size_t expected[] = {first_length, lengths[i]};
        const bool shorter = expected[0] > expected[1];
        if (expected[0] + expected[1] > budget && cut_count++ == 0)
            ck_assert_uint_eq(tokens.first_cut, i);
        while (expected[0] + expected[1] > budget)
            expected[expected[!shorter] > expected[shorter] ? !shorter : shorter]--;
        size_t found[5] = {0};
        for (int32_t at = tokens.offsets[i]; at < tokens.offsets[i + 1]; at++)
            found[tokens.ids[at]]++;
        ck_assert_uint_eq(found[3], expected[0]);
        ck_assert_uint_eq(found[4], expected[1]);
    }
    ck_assert_uint_eq(tokens.cut_count, cut_count);
}
END_TEST

static const char *const samples[] = {SAMPLE_WORDPIECE, SAMPLE_UNIGRAM, SAMPLE_BPE};

START_TEST(work_stops_at_the_limit)
{
    const q8_tokenizer *tokenizer = load(samples[_i]);
    const q8_text text = single(repeated("b$", 1 << 20));
    const size_t before = arena.used;
    const q8_tokens tokens = tokenize(tokenizer, text, (q8_tokenize_options){.max_tokens = 64});
    ck_assert_int_eq(tokens.offsets[1], 64);
    ck_assert_uint_eq(tiles_run, 0);
    ck_assert_uint_lt(arena.used - before, 256 << 10);
}
END_TEST

START_TEST(a_repeated_first_text_is_read_once)
{
    const q8_tokenizer *tokenizer = load(SAMPLE_WORDPIECE);
    q8_text texts[100];
    texts[0] = (q8_text){text_bytes(repeated(" ", 100000)), text_bytes("b")};
    for (size_t i = 1; i < Q8_LENGTH(texts); i++)
        texts[i] = texts[0];
    q8_tokens tokens;
    const q8_tokenize_options options = {.max_tokens = 8};
    ASSERT_OK(try_tokenize(tokenizer, texts, 1, options, &tokens));
    const size_t tiles_for_one = tiles_run;
    ASSERT_OK(try_tokenize(tokenizer, texts, Q8_LENGTH(texts), options, &tokens));
    ck_assert_uint_lt(tiles_run, 3 * tiles_for_one);
    ck_assert_int_eq(tokens.offsets[100], 400);
}
END_TEST

START_TEST(many_texts_take_little_more_memory_than_their_tokens)
{
    enum { COUNT = 2048, LIMIT = 256 };
    const q8_tokenizer *tokenizer = load(samples[_i]);
    static q8_text texts[COUNT];
    const char *words = repeated("b a ", COUNT);
    for (size_t i = 0; i < COUNT; i++)
        texts[i] = single(words + i);
    arena.limit = arena.used + 2 * sizeof(int32_t) * COUNT * LIMIT + (512 << 10);
    arena.limit_name = "the test's limit";
    q8_tokens tokens;
    ASSERT_OK(
        try_tokenize(tokenizer, texts, COUNT, (q8_tokenize_options){.max_tokens = LIMIT}, &tokens));
    ck_assert_int_eq(tokens.offsets[COUNT], COUNT * LIMIT);
    arena.limit = 0;
}
END_TEST

/* Quadratic time would outlast the suite's limit. */
static const struct {
    const char *file, *unit;
    int32_t tokens;
} endless[] = {
    {SAMPLE_WORDPIECE, "a", 1},    {SAMPLE_WORDPIECE, "\u0301\u0316", 0},
    {SAMPLE_WORDPIECE, " ", 0},    {SAMPLE_UNIGRAM, "a", 500001},
    {SAMPLE_UNIGRAM, "\u0301", 2}, {SAMPLE_UNIGRAM, "\u200b", 0},
    {SAMPLE_BPE, "a", 500000},     {SAMPLE_BPE, "\u0301\u0316", 4000000},
};

START_TEST(a_million_characters_in_one_word_are_read_in_increments)
{
    const q8_text text = single(repeated(endless[_i].unit, 1000000));
    const q8_tokens tokens =
        tokenize(load(endless[_i].file), text, (q8_tokenize_options){.omits_specials = true});
    ck_assert_int_eq(tokens.offsets[1], endless[_i].tokens);
    ck_assert_uint_gt(tiles_run, 50);
}
END_TEST

#define TENFOLD "{'type':'Replace','pattern':{'String':'a'},'content':'aaaaaaaaaa'}"

START_TEST(expansion_is_bounded)
{
    const q8_tokenizer *tokenizer =
        load(WITH("'normalizer':{'type':'Sequence','normalizers':[" TENFOLD "," TENFOLD "," TENFOLD
                  "," TENFOLD "]}"));
    const q8_text text = single("a");
    q8_tokens tokens;
    assert_failure(try_tokenize(tokenizer, &text, 1, (q8_tokenize_options){0}, &tokens),
                   Q8_ETOOLARGE, "64 times");
}
END_TEST

static const struct {
    const char *file;
    q8_status status;
    const char *words;
} refused[] = {
    {"", Q8_EMALFORMED, "empty"},
    {"[]", Q8_EMALFORMED, "no 'model'"},
    {"{'model':{'vocab':{'a':0", Q8_EMALFORMED, "ends before"},
    {"{'model':{'type':'WordLevel'}}", Q8_EFORMAT, "'WordLevel'"},
    {"{'model':{'unk_token':'a','vocab':{'a':0}}}", Q8_EFORMAT, "'WordLevel'"},
    {WITH("'normalizer':{'type':'Sequence','normalizers':[{'type':'Nmt'}]}"), Q8_EFORMAT, "'Nmt'"},
    {WITH("'normalizer':{'type':'Replace','pattern':{'Regex':'a+'},'content':''}"), Q8_EFORMAT,
     "'a+'"},
    {WITH("'normalizer':{'type':'Replace','pattern':{'String':''},'content':''}"), Q8_EFORMAT,
     "empty"},
    {WITH("'normalizer':{'type':'BertNormalizer','lowercase':1}"), Q8_EMALFORMED, "'lowercase'"},
    {WITH("'normalizer':{'type':'Precompiled','precompiled_charsmap':'*'}"), Q8_EMALFORMED,
     "base64"},
    {WITH("'normalizer':{'type':'Precompiled','precompiled_charsmap':'CAAAAAAA'}"), Q8_EMALFORMED,
     "cut short"},
    {WITH("'normalizer':{'type':'Precompiled','precompiled_charsmap':'AAAAAP8A'}"), Q8_EMALFORMED,
     "UTF-8"},
    {WITH("'pre_tokenizer':{'type':'Split'}"), Q8_EFORMAT, "pre_tokenizer 'Split'"},
    {WITH("'pre_tokenizer':{'type':'Metaspace','replacement':'ab'}"), Q8_EMALFORMED,
     "one character"},
    {WITH("'pre_tokenizer':{'type':'Metaspace','replacement':'_','prepend_scheme':'last'}"),
     Q8_EFORMAT, "'last'"},
    {WITH("'post_processor':{'type':'Other'}"), Q8_EFORMAT, "'Other'"},
    {WITH("'post_processor':{'type':'BertProcessing','cls':['a',-1]}"), Q8_EFORMAT, "'id'"},
    {WITH("'post_processor':{'type':'TemplateProcessing','single':[]}"), Q8_EFORMAT, "once"},
    {WITH("'added_tokens':[{'id':3}]"), Q8_EMALFORMED, "'content'"},
    {WORD_PIECES("'vocab':{'a':0}"), Q8_EMALFORMED, "'[UNK]'"},
    {WORD_PIECES("'vocab':[]"), Q8_EMALFORMED, "an object"},
    {WORD_PIECES("'vocab':{'a':4294967296}"), Q8_EFORMAT, "ids"},
    {WORD_PIECES("'vocab':{'a':0,}"), Q8_EMALFORMED, "column 45"},
    {WORD_PIECES("'vocab':{'\xFF':0}"), Q8_EMALFORMED, "UTF-8"},
    {WORD_PIECES("'vocab':{'\\u0000':0}"), Q8_EMALFORMED, "u0000"},
    {"{'model':{'unk_id':1,'vocab':[['a',0]]}}", Q8_EMALFORMED, "unk_id 1"},
    {"{'model':{'unk_id':null,'vocab':[['a',0]]}}", Q8_EFORMAT, "'unk_id'"},
    {"{'model':{'unk_id':0,'vocab':['a']}}", Q8_EMALFORMED, "no score"},
    {"{'model':{'unk_id':0,'byte_fallback':true}}", Q8_EFORMAT, "'byte_fallback'"},
    {"{'model':{'merges':[],'dropout':0.1}}", Q8_EFORMAT, "'dropout'"},
    {"{'model':{'merges':[],'end_of_word_suffix':'</w>'}}", Q8_EFORMAT, "'end_of_word_suffix'"},
    {"{'model':{'merges':['a a'],'vocab':{'a':0}}}", Q8_EMALFORMED, "'aa'"},
    {"{'model':{'merges':['a'],'vocab':{'a':0}}}", Q8_EMALFORMED, "two pieces"},
};

START_TEST(what_is_unknown_or_broken_is_refused_by_name)
{
    const q8_tokenizer *tokenizer = NULL;
    assert_failure(try_load(text_bytes(json(refused[_i].file)), &tokenizer), refused[_i].status,
                   refused[_i].words);
}
END_TEST

START_TEST(a_tokenizer_needs_only_its_own_arena)
{
    q8_arena own = {0};
    const q8_tokenizer *tokenizer = NULL;
    ASSERT_OK(q8_tokenizer_load(&passes, text_bytes(json(samples[_i])), &own, &tokenizer, &err));
    ASSERT_OK(finish_passes());
    q8_arena_release(&arena);
    const q8_text text = single("a  \ufb01 New York<m><s>");
    const q8_tokenize_options options = {.wants_spans = true};
    ck_assert_str_eq(describe(tokenize(tokenizer, text, options)),
                     describe(tokenize(load(samples[_i]), text, options)));
    q8_arena_release(&own);
}
END_TEST

static q8_status load_vocab(q8_bytes vocab, const char *config, const q8_tokenizer **out)
{
    q8_value settings;
    if (config)
        Q8_TRY(q8_read_json_text(&arena, config, &settings, &err));
    q8_bytes text;
    Q8_TRY(q8_vocab_to_tokenizer_json(&arena, vocab, config ? &settings : NULL, &text, &err));
    return try_load(text, out);
}

#define LINES "[UNK]\n[CLS]\n[SEP]\na\nA\ná\n猫\n\"\n"

static const struct {
    const char *vocab, *config, *text, *tokens;
} vocabs[] = {
    {LINES, NULL, "Á\"猫猫[SEP]", "1 3 7 6 6 2 2"},
    {"\xEF\xBB\xBF[UNK]\r\n[CLS]\r\n[SEP]\r\n\r\na\r\nb\ra", NULL, "x a b", "1 0 6 5 2"},
    {LINES, "{'do_lower_case':false,'strip_accents':null}", "A á", "1 4 5 2"},
    {LINES, "{'do_lower_case':false,'strip_accents':true}", "Á", "1 4 2"},
    {LINES, "{'strip_accents':false,'tokenize_chinese_chars':false}", "Á 猫猫", "1 5 0 2"},
    {"<u>\n<c>\n<s>", "{'unk_token':'<u>','cls_token':{'content':'<c>'},'sep_token':'<s>'}", "x<c>",
     "1 0 1 2"},
    {LINES,
     "{'tokenizer_class':'DistilBertTokenizerFast','additional_special_tokens':['<e>'],"
     "'added_tokens_decoder':{'9':{'content':'<y>'},'8':{'content':'<x>'}}}",
     "<x><y><e>", "1 8 9 10 2"},
};

START_TEST(a_vocab_is_read_as_people_save_it)
{
    const q8_tokenizer *tokenizer = NULL;
    const char *config = vocabs[_i].config ? json(vocabs[_i].config) : NULL;
    ASSERT_OK(load_vocab(text_bytes(vocabs[_i].vocab), config, &tokenizer));
    const q8_tokens tokens = tokenize(tokenizer, single(vocabs[_i].text), (q8_tokenize_options){0});
    ck_assert_str_eq(describe(tokens), vocabs[_i].tokens);
}
END_TEST

START_TEST(a_vocab_of_another_kind_is_refused)
{
    const q8_tokenizer *tokenizer = NULL;
    const char *config = json("{'tokenizer_class':'BertJapaneseTokenizer'}");
    assert_failure(load_vocab(text_bytes(LINES), config, &tokenizer), Q8_EFORMAT, "BertJapanese");
    assert_failure(load_vocab(text_bytes("[UNK]\n[SEP]"), NULL, &tokenizer), Q8_EMALFORMED,
                   "[CLS]");
    assert_failure(load_vocab(text_bytes(LINES "\xE9"), NULL, &tokenizer), Q8_EMALFORMED, "UTF-8");
}
END_TEST

static const char *long_text;

static q8_status load_and_tokenize(q8_bytes file)
{
    const q8_tokenizer *tokenizer = NULL;
    Q8_TRY(*(const char *)file.data == '{' ? try_load(file, &tokenizer)
                                           : load_vocab(file, "{}", &tokenizer));
    const q8_text texts[] = {single("a"), {text_bytes(long_text), text_bytes("$$$$ b")}};
    q8_tokens tokens;
    return try_tokenize(tokenizer, texts, 2, (q8_tokenize_options){.wants_spans = true}, &tokens);
}

START_TEST(each_allocation_may_fail)
{
    long_text = q8_sprintf(&arena, &err, "%s%s<m>%s<s> %s", repeated("a", 700), repeated(" ", 300),
                           repeated("\u0301\u0316", 200), repeated("$\ufb01", 900));
    fail_each_allocation(load_and_tokenize, text_bytes(_i < 3 ? json(samples[_i]) : LINES));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = NULL;
    TCase *tests = formats_case("formats_tokenizers", &suite);
    tcase_add_loop_test(tests, each_part_gives_its_tokens_and_spans, 0, Q8_LENGTH(examples));
    tcase_add_loop_test(tests, pairs_and_options_are_followed, 0, Q8_LENGTH(with_options));
    tcase_add_test(tests, a_nul_is_a_character);
    tcase_add_test(tests, sizes_and_names_cover_added_and_special_tokens);
    tcase_add_loop_test(tests, pairs_are_cut_from_the_longer_text, 0, 24);
    tcase_add_loop_test(tests, work_stops_at_the_limit, 0, Q8_LENGTH(samples));
    tcase_add_test(tests, a_repeated_first_text_is_read_once);
    tcase_add_loop_test(tests, many_texts_take_little_more_memory_than_their_tokens, 0,
                        Q8_LENGTH(samples));
    tcase_add_loop_test(tests, a_million_characters_in_one_word_are_read_in_increments, 0,
                        Q8_LENGTH(endless));
    tcase_add_test(tests, expansion_is_bounded);
    tcase_add_loop_test(tests, what_is_unknown_or_broken_is_refused_by_name, 0, Q8_LENGTH(refused));
    tcase_add_loop_test(tests, a_tokenizer_needs_only_its_own_arena, 0, Q8_LENGTH(samples));
    tcase_add_loop_test(tests, a_vocab_is_read_as_people_save_it, 0, Q8_LENGTH(vocabs));
    tcase_add_test(tests, a_vocab_of_another_kind_is_refused);
    tcase_add_loop_test(tests, each_allocation_may_fail, 0, Q8_LENGTH(samples) + 1);
    return suite;
}
