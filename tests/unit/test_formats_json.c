/* JSON documents, tensors in them, and queries. */
#include "formats_rig.h"

static const q8_tensor_reading as_floats = {.bare_dtype = Q8_FLOAT32};

static const struct {
    const char *text, *tensor;
} accepted[] = {
    {"2.5", "{'dtype':'float32','shape':[],'data':2.5}"},
    {"\xEF\xBB\xBF [ [1 , 2]\r\n,\t[3,4] ]\r\n",
     "{'dtype':'float32','shape':[2,2],'data':[[1,2],[3,4]]}"},
    {"[ ]", "{'dtype':'float32','shape':[0],'data':[]}"},
    {"[[],[]]", "{'dtype':'float32','shape':[2,0],'data':[[],[]]}"},
    {"[NaN,-Infinity]", "{'dtype':'float32','shape':[2],'data':[null,null]}"},
    {"{'data':[],'shape':[0,2]}", "{'dtype':'float32','shape':[0,2],'data':[]}"},
    {"{'data':[[],[]],'shape':[2,0,3]}", "{'dtype':'float32','shape':[2,0,3],'data':[[],[]]}"},
    {"{'data':[1,2,3,4],'shape':[2,1,2],'dtype':'int64'}",
     "{'dtype':'int32','shape':[2,1,2],'data':[[[1,2]],[[3,4]]]}"},
    {"{'data':[0.5],'dtype':'bfloat16'}", "{'dtype':'float32','shape':[1],'data':[0.5]}"},
    {"{'data':[[1,-2]],'dtype':'qint8','scale':[0.5,2],'zero_point':3,'axis':-1}",
     "{'dtype':'int8','shape':[1,2],'data':[[1,-2]],'scale':[0.5,2],'zero_point':3,'axis':1}"},
    {"{'data':[1,2],'dtype':'uint8','scale':[1,2]}",
     "{'dtype':'uint8','shape':[2],'data':[1,2],'scale':[1,2]}"},
    {"{'x_scale':[[2],[4]],'x':{'data':[[1],[2]],'dtype':'int8'},'x_zero_point':[1.0]}",
     "{'dtype':'int8','shape':[2,1],'data':[[1],[2]],'scale':[2,4],'zero_point':1,'axis':0}"},
    {"{'x':{'data':[1,2],'dtype':'int8'},'x_scale':{'data':[2,4],'dtype':'int8'}}",
     "{'dtype':'int8','shape':[2],'data':[1,2],'scale':[2,4],'axis':0}"},
    {"{'x':{'data':[[1],[2]],'dtype':'int8'},'x_scale':[2,4]}",
     "{'dtype':'int8','shape':[2,1],'data':[[1],[2]],'scale':[2,4]}"},
    {"{'a':['[1,\\'2',[[3],{'b':4}],true,null],'x':[5]}",
     "{'dtype':'float32','shape':[1],'data':[5]}"},
};

START_TEST(tensors_are_read_in_every_form)
{
    q8_tensor tensor;
    ASSERT_OK(tensor_of_body(text_bytes(json(accepted[_i].text)), as_floats, &tensor));
    ck_assert_str_eq(show(&tensor), accepted[_i].tensor);
}
END_TEST

static const struct {
    const char *text;
    q8_status status;
    const char *words;
} refused[] = {
    {"", Q8_EMALFORMED, "empty"},
    {"[1,2", Q8_EMALFORMED, "column 5"},
    {"[[1],[2],]", Q8_EMALFORMED, "column 10"},
    {"[[1][2]]", Q8_EMALFORMED, "column 5"},
    {"[[]1]", Q8_EMALFORMED, "column 4"},
    {"[1].5", Q8_EMALFORMED, "invalid JSON"},
    {"[1] [2]", Q8_EMALFORMED, "column 5"},
    {"{'a':[1,\n2,3],\n'b':[4.5,5.5] ?}", Q8_EMALFORMED,
     "line 3, column 15, near '\"b\":[4.5,5.5] ?'"},
    {"{'x':1,'x':2}", Q8_EMALFORMED, "duplicate"},
    {"{'x':'\\", Q8_EMALFORMED, "invalid JSON"},
    {"{'x':'\xFF'}", Q8_EMALFORMED, "invalid JSON"},
    {"{'x':'a\\u0000'}", Q8_EMALFORMED, "may not hold"},
    {"{'x':'ab\n'}", Q8_EMALFORMED, "line 1"},
    {"{'x':'\\ud83d'}", Q8_EMALFORMED, "Unicode"},
    {"{'x':'\\u12'}", Q8_EMALFORMED, "escape"},
    {"{'x':1", Q8_EMALFORMED, "ends too early"},
    {"{'x':1]", Q8_EMALFORMED, "expected ',' or '}'"},
    {"{'x' 1}", Q8_EMALFORMED, "expected ':'"},
    {"{'x':}", Q8_EMALFORMED, "expected a value"},
    {"{'x':1,}", Q8_EMALFORMED, "no comma"},
    {"{,}", Q8_EMALFORMED, "expected a key"},
    {"['a',]", Q8_EMALFORMED, "no comma"},
    {"[,'a']", Q8_EMALFORMED, "expected a value"},
    {"['a'}", Q8_EMALFORMED, "expected ',' or ']'"},
    {"[truer]", Q8_EMALFORMED, "column 6"},
    {"{}}", Q8_EMALFORMED, "end of the text"},
    {" ", Q8_EMALFORMED, "ends too early"},
    {"{'data':[1,1],'dtype':'int8','scale':[1,-1]}", Q8_EINVAL, "value 1 is -1"},
    {"[[1,2],[3]]", Q8_ESHAPE, "ragged"},
    {"[1,[2]]", Q8_ESHAPE, "ragged"},
    {"[[1],[[2]]]", Q8_ESHAPE, "ragged"},
    {"[[1,2],[3,'4']]", Q8_ETYPE, "element [1, 1] is a string"},
    {"[[1,2],[null,4]]", Q8_ETYPE, "element [1, 0]: null"},
    {"{'x':null}", Q8_ETYPE, "not null"},
    {"{'dtype':'int8'}", Q8_EMISSING, "data"},
    {"{'data':1,'scael':1}", Q8_EUNKNOWN, "'scael'"},
    {"{'data':1,'dtype':'bool'}", Q8_EINVAL, "not one of float32, int8"},
    {"{'data':[1,2,3],'shape':[2,2]}", Q8_ESHAPE, "[2, 2]"},
    {"{'data':[[1,2]],'shape':[2,1]}", Q8_ESHAPE, "[2, 1]"},
    {"{'data':[],'shape':[4294967296,4294967296]}", Q8_ESHAPE, "stated shape"},
    {"{'data':[1],'shape':[-1]}", Q8_EINVAL, "shape: -1"},
    {"{'data':[1],'scale':2}", Q8_ETYPE, "belong to integers"},
    {"{'data':[1],'dtype':'int8','scale':0}", Q8_EINVAL, "finite and positive"},
    {"{'data':[1],'dtype':'int8','scale':NaN}", Q8_EINVAL, "finite and positive"},
    {"{'data':[1],'dtype':'int8','scale':[]}", Q8_ESHAPE, "empty"},
    {"{'data':[1],'dtype':'int8','zero_point':0.5}", Q8_ETYPE, "zero_point"},
    {"{'data':[1],'dtype':'int8','axis':1}", Q8_EINVAL, "axis: 1 is outside"},
    {"{'data':[1],'dtype':'int8','scale':[1,2],'axis':0}", Q8_ESHAPE, "2 values"},
    {"{'x':[1],'x_scale':2}", Q8_ETYPE, "has no type"},
    {"{'x':{'data':[1],'dtype':'int8','scale':1},'x_scale':2}", Q8_EINVAL, "both"},
    {"{'x':{'data':[[1,2],[3,4]],'dtype':'int8'},'x_scale':[[1,2],[3,4]]}", Q8_ESHAPE,
     "single axis"},
    {"{'x':{'data':[[1,2],[3,4]],'dtype':'int8'},'x_scale':[[1,2]],'x_zero_point':[[1],[2]]}",
     Q8_ESHAPE, "expected axis 1"},
};

START_TEST(mistakes_are_named)
{
    q8_tensor tensor;
    assert_failure(tensor_of_body(text_bytes(json(refused[_i].text)), as_floats, &tensor),
                   refused[_i].status, refused[_i].words);
}
END_TEST

static q8_value parsed(const char *text)
{
    q8_value value;
    ASSERT_OK(q8_read_json_text(&arena, json(text), &value, &err));
    return value;
}

/* -1 if it is no tensor. */
static int rank_of(const q8_value *value)
{
    q8_shape shape;
    return q8_value_tensor_shape(value, &shape) ? shape.rank : -1;
}

/* `middle` between `count` copies each of `open` and `close`. */
static const char *repeated(size_t count, const char *open, const char *middle, const char *close)
{
    q8_output out = {.arena = &arena};
    for (size_t i = 0; i < 2 * count + 1; i++)
        q8_output_text(&out, i < count ? open : i == count ? middle : close);
    return joined(&out).data;
}

START_TEST(depth_rank_and_the_number_of_values_are_limited)
{
    q8_value value = parsed(repeated(32, "[", "1", "]"));
    ck_assert_int_eq(rank_of(&value), 32);
    value = parsed(repeated(64, "[", "1", "]"));
    ck_assert_int_eq(rank_of(&value), -1);
    parsed(repeated(32, "{'a':[", "'b'", "]}"));
    assert_failure(q8_read_json_text(&arena, repeated(65, "[", "1", "]"), &value, &err),
                   Q8_EMALFORMED, "depth limit");
    assert_failure(
        q8_read_json_text(&arena, json(repeated(32, "{'a':[", "{}", "]}")), &value, &err),
        Q8_EMALFORMED, "depth limit");
    const char *many =
        q8_sprintf(&arena, &err, "[%s", repeated(Q8_MAX_JSON_VALUES, "{},", "0]", ""));
    assert_failure(q8_read_json_text(&arena, many, &value, &err), Q8_ETOOLARGE, "values");
}
END_TEST

START_TEST(a_ragged_array_splits_into_tensors)
{
    const q8_value value = parsed("[[1,2], 3 ,[[4]]]");
    q8_value list;
    q8_tensor last;
    assert_failure(q8_value_list(&arena, &value, 2, &list, &err), Q8_EINVAL, "limit is 2");
    ASSERT_OK(q8_value_list(&arena, &value, 3, &list, &err));
    ck_assert_int_eq(rank_of(&list.items[1]), 0);
    ASSERT_OK(read_tensor(&list.items[2], (q8_tensor_reading){.bare_dtype = Q8_INT32}, &last));
    ck_assert_str_eq(show(&last), "{'dtype':'int32','shape':[1,1],'data':[[4]]}");
}
END_TEST

START_TEST(transposing_takes_the_axis_along)
{
    const q8_value value =
        parsed("{'data':[[1,2,3],[4,5,6]],'dtype':'int8','scale':[1,2],'axis':0}");
    q8_tensor tensor;
    ASSERT_OK(read_tensor(&value, (q8_tensor_reading){.transpose = true}, &tensor));
    ck_assert_str_eq(show(&tensor), "{'dtype':'int8','shape':[3,2],'data':[[1,4],[2,5],[3,6]],"
                                    "'scale':[1,2],'axis':1}");
}
END_TEST

START_TEST(parameters_attach_only_to_integers_that_are_not_attached)
{
    q8_value object = parsed("{'q_scale_scale':1,'q_scale':{'data':1,'dtype':'int8'},'out_scale':1,"
                             "'q':{'data':1,'dtype':'int8'},'f':{'data':1,'dtype':'float32'},"
                             "'f_scale':1}");
    ASSERT_OK(q8_value_attach_qparams(&arena, &object, &err));
    ck_assert_uint_eq(object.count, 5);
    ck_assert_ptr_null(q8_value_member(&object, "q_scale"));
    ck_assert_str_eq(q8_value_member(&object, "q")->scale->key, "q_scale");
}
END_TEST

START_TEST(utf16_is_read_in_both_orders_with_or_without_a_mark)
{
    static const uint16_t units[] = {0xFEFF, '[', '"', 0xE9, 0x20AC, 0xD83D, 0xDE00, '"', ']'};
    uint16_t text[Q8_LENGTH(units)];
    for (size_t i = 0; i < Q8_LENGTH(units); i++)
        text[i] = _i % 2 ? __builtin_bswap16(units[i]) : units[i];
    const q8_bytes bytes = {text + _i / 2, sizeof text - (size_t)_i / 2 * 2};
    q8_body body;
    ASSERT_OK(read_body(bytes, 1, &body));
    ck_assert_str_eq(body.root.items[0].string, "\xC3\xA9\xE2\x82\xAC\xF0\x9F\x98\x80");
    text[6] = text[7];
    assert_failure(read_body(bytes, 0, &body), Q8_EMALFORMED, "surrogate");
}
END_TEST

START_TEST(a_large_tensor_is_sliced_and_takes_little_memory)
{
    enum { ROWS = 701, COLUMNS = 703 };
    q8_tensor tensor = {.shape = {2, {ROWS, COLUMNS}}};
    float *values = tensor.data = q8_alloc(&arena, q8_tensor_bytes(&tensor), &err);
    uint64_t seed = 1;
    for (size_t i = 0; i < q8_tensor_count(&tensor); i++)
        values[i] = (float)(int32_t)next_random(&seed) * 0x1p-31F;
    const char *text = json(show(&tensor));
    const size_t used_before = arena.used;
    tiles_run = 0;
    q8_tensor back;
    ASSERT_OK(tensor_of_body(text_bytes(text), (q8_tensor_reading){.transpose = _i}, &back));
    ck_assert_uint_gt(tiles_run, 2 * strlen(text) / (64 << 10));
    ck_assert_uint_lt(arena.used - used_before, strlen(text) + q8_tensor_bytes(&back) + (1 << 20));
    for (size_t i = 0; i < q8_tensor_count(&tensor); i++)
        if (((float *)back.data)[_i ? i % COLUMNS * ROWS + i / COLUMNS : i] != values[i])
            ck_abort_msg("element %zu differs", i);
}
END_TEST

START_TEST(a_failure_in_a_pass_names_its_place)
{
    q8_tensor tensor;
    const char *text = q8_sprintf(&arena, &err, "[%s]", repeated(50000, "1,", "1e99", ""));
    assert_failure(tensor_of_body(text_bytes(text), as_floats, &tensor), Q8_EOVERFLOW,
                   "place: element [50000]: 1e99");
}
END_TEST

START_TEST(strings_and_mixed_lists_may_span_many_increments)
{
    const char *numbers = repeated(40000, "1,", "2", "");
    const q8_value value = parsed(q8_sprintf(&arena, &err, "[[%s],[[%s],'%s'],7]", numbers, numbers,
                                             repeated(40000, "[\\'", "", "")));
    int64_t last = 0;
    ck_assert_int_eq(rank_of(&value.items[1].items[0]), 1);
    ck_assert_uint_eq(strlen(value.items[1].items[1].string), 80000);
    ASSERT_OK(q8_value_integer(&value.items[2], 0, 9, &last, &err));
    ck_assert_int_eq(last, 7);
}
END_TEST

/* Each run starts one byte later, so that a piece ends at every place in the pattern. */
START_TEST(a_long_string_is_the_same_wherever_its_pieces_end)
{
    static const char written[] = "\\ud83d\\ude00\\\\\xF0\x9F\x98\x80\\u00e9\xC3\xA9\\n";
    static const char meant[] = "\xF0\x9F\x98\x80\\\xF0\x9F\x98\x80\xC3\xA9\xC3\xA9\n";
    const char *text = repeated(4000, written, "", "");
    const q8_value value = parsed(q8_sprintf(&arena, &err, "%*s{'%s':'%s'}", _i, "", text, text));
    const char *expected = repeated(4000, meant, "", "");
    ck_assert(strcmp(value.items[0].key, expected) == 0);
    ck_assert(strcmp(value.items[0].string, expected) == 0);
}
END_TEST

START_TEST(a_long_list_of_strings_takes_little_memory)
{
    enum { COUNT = 8 * Q8_LONG_LIST };
    const char *many = repeated(COUNT - 1, "'a',", "'z'", "");
    const char *text = json(q8_sprintf(&arena, &err, "[%s]", many));
    const size_t used_before = arena.used;
    q8_value value;
    q8_strings strings;
    ASSERT_OK(q8_read_json_text(&arena, text, &value, &err));
    ASSERT_OK(q8_value_strings(&arena, &value, &strings, &err));
    /* Under AddressSanitizer each string has a block of its own. */
    ck_assert_uint_lt(arena.used - used_before, (q8_block_bytes(2) + 24) * COUNT);
    ck_assert_uint_eq(strings.count, COUNT);
    ck_assert_str_eq(strings.items[COUNT - 1], "z");
    assert_failure(read_tensor(&value, as_floats, &(q8_tensor){0}), Q8_ETYPE, "[0] is a string");
    ASSERT_OK(q8_value_list(&arena, &value, COUNT, &value, &err));
    ck_assert_str_eq(value.items[COUNT - 1].string, "z");
    value = parsed(q8_sprintf(&arena, &err, "[%s,true]", many));
    ck_assert_str_eq(value.items[COUNT - 1].string, "z");
    ck_assert(value.items[COUNT].truth);
}
END_TEST

static const char *strings_of(const q8_value *object, const char *key)
{
    q8_strings strings;
    ASSERT_OK(q8_value_strings(&arena, q8_value_member(object, key), &strings, &err));
    q8_output out = {.arena = &arena};
    for (size_t i = 0; i < strings.count; i++)
        q8_output_printf(&out, "<%s>", strings.items[i]);
    return joined(&out).data;
}

START_TEST(queries_give_typed_values)
{
    q8_value query;
    q8_shape shape;
    ASSERT_OK(q8_read_query(&arena, "a=true&&k=-3&shape=4,768&l=0,relu,a+b%2B&j=[%22x,y%22,1.50]&e",
                            &query, &err));
    ck_assert_uint_eq(query.count, 6);
    ck_assert(q8_value_member(&query, "a")->truth);
    ck_assert_int_eq(rank_of(q8_value_member(&query, "k")), 0);
    ASSERT_OK(q8_value_shape(q8_value_member(&query, "shape"), &shape, &err));
    ck_assert(q8_shape_equal(&shape, &(q8_shape){2, {4, 768}}));
    ck_assert_str_eq(strings_of(&query, "shape"), "<4><768>");
    ck_assert_str_eq(strings_of(&query, "l"), "<0><relu><a b+>");
    ck_assert_str_eq(strings_of(&query, "j"), "<x,y><1.50>");
    ck_assert_str_eq(strings_of(&query, "e"), "");
    assert_failure(q8_read_query(&arena, "a=1&%61=2", &query, &err), Q8_EINVAL, "'a' is given");
    assert_failure(q8_read_query(&arena, "a=%4", &query, &err), Q8_EMALFORMED, "hexadecimal");
    assert_failure(q8_read_query(&arena, "a=%00", &query, &err), Q8_EMALFORMED, "NUL");
    assert_failure(q8_read_query(&arena, "%C0%80=1", &query, &err), Q8_EMALFORMED, "UTF-8");
    assert_failure(q8_read_query(&arena, "a=[1", &query, &err), Q8_EMALFORMED, "parameter 'a'");
}
END_TEST

static q8_status read_everything(q8_bytes text)
{
    q8_tensor tensor;
    q8_value query;
    q8_value list;
    q8_strings strings;
    Q8_TRY(tensor_of_body(text, as_floats, &tensor));
    Q8_TRY(q8_read_query(&arena, "a=1,2&b=[[1],[2]]", &query, &err));
    Q8_TRY(q8_value_strings(&arena, &query.items[0], &strings, &err));
    return q8_value_list(&arena, &query.items[1], 2, &list, &err);
}

START_TEST(any_allocation_may_fail)
{
    const char *text = q8_sprintf(&arena, &err,
                                  "{'x':{'data':[%s],'dtype':'int8'},'x_scale':2,'a key long "
                                  "enough to make the lexer grow\\n':[%s]}",
                                  repeated(40000, "1,", "2", ""), repeated(20, "1,'a',", "{}", ""));
    fail_each_allocation(read_everything, text_bytes(json(text)));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = formats_case("formats_json", &suite);
    tcase_add_loop_test(tests, tensors_are_read_in_every_form, 0, Q8_LENGTH(accepted));
    tcase_add_loop_test(tests, mistakes_are_named, 0, Q8_LENGTH(refused));
    tcase_add_test(tests, depth_rank_and_the_number_of_values_are_limited);
    tcase_add_test(tests, a_ragged_array_splits_into_tensors);
    tcase_add_test(tests, transposing_takes_the_axis_along);
    tcase_add_test(tests, parameters_attach_only_to_integers_that_are_not_attached);
    tcase_add_loop_test(tests, utf16_is_read_in_both_orders_with_or_without_a_mark, 0, 4);
    tcase_add_loop_test(tests, a_large_tensor_is_sliced_and_takes_little_memory, 0, 2);
    tcase_add_test(tests, a_failure_in_a_pass_names_its_place);
    tcase_add_test(tests, strings_and_mixed_lists_may_span_many_increments);
    tcase_add_loop_test(tests, a_long_string_is_the_same_wherever_its_pieces_end, 0, 28);
    tcase_add_test(tests, a_long_list_of_strings_takes_little_memory);
    tcase_add_test(tests, queries_give_typed_values);
    tcase_add_test(tests, any_allocation_may_fail);
    return suite;
}
