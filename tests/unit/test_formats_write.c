/* Outputs, and writing tensors in each format. */
#include "formats_rig.h"
#include "kernels/gemm/gemm.h"
#include "kernels/isa/isa.h"

static q8_tensor random_tensor(q8_dtype dtype, q8_shape shape)
{
    q8_tensor tensor = {.dtype = dtype, .shape = shape, .qparams.axis = Q8_NO_AXIS};
    unsigned char *bytes = tensor.data = q8_alloc(&arena, q8_tensor_bytes(&tensor), &err);
    uint64_t seed = 1;
    for (size_t i = 0; i < q8_tensor_bytes(&tensor); i++) /* no float gets the highest exponent */
        bytes[i] = (unsigned char)(next_random(&seed) & (i % 4 == 3 ? 0xFE : 0xFF));
    return tensor;
}

static q8_tensor packed_copy(const q8_tensor *matrix)
{
    const q8_isa *isa = q8_isa_usable(0);
    const size_t n = matrix->shape.dims[0];
    const size_t k = matrix->shape.dims[1];
    q8_tensor copy = *matrix;
    copy.data = NULL;
    copy.packed = q8_packed_start(q8_alloc(&arena, q8_packed_bytes(isa, n, k), &err), isa,
                                  matrix->dtype, n, k);
    void *scratch = q8_alloc(&arena, q8_pack_scratch_bytes(k), &err);
    for (size_t group = 0; group < q8_ceil_div(n, Q8_PACK_GROUP); group++)
        q8_pack_group(copy.packed, group, matrix->data, scratch);
    q8_packed_finish(copy.packed);
    return copy;
}

static q8_status write_as(q8_format format, q8_output *out, const q8_tensor *tensor)
{
    q8_named_tensor named = {"x", tensor};
    if (format == Q8_FORMAT_SAFETENSORS)
        return q8_write_safetensors(&passes, out, (q8_tensor_list){&named, 1}, NULL, 0, &err);
    return (format == Q8_FORMAT_NPY ? q8_write_npy : q8_write_json_tensor)(&passes, out, tensor,
                                                                           &err);
}

static const q8_format formats[] = {Q8_FORMAT_JSON, Q8_FORMAT_NPY, Q8_FORMAT_SAFETENSORS};

static void assert_round_trips(const q8_tensor *written, const q8_tensor *expected)
{
    for (size_t i = 0; i < Q8_LENGTH(formats); i++) {
        q8_output out = {.arena = &arena};
        const size_t used_before = arena.used;
        ASSERT_OK(write_as(formats[i], &out, written));
        ck_assert_uint_le(arena.used - used_before, q8_write_bound(formats[i], written));
        if (q8_shape_extent(&written->shape) <= 1024)
            ck_assert(out.first == out.last && !passes.current);
        q8_tensor back;
        ASSERT_OK(tensor_of_body(joined(&out), (q8_tensor_reading){0}, &back));
        ck_assert(back.dtype == expected->dtype && q8_shape_equal(&back.shape, &expected->shape));
        ck_assert(memcmp(back.data, expected->data, q8_tensor_bytes(&back)) == 0);
    }
}

static const q8_shape shapes[] = {
    {0, {0}},        {1, {1}},    {2, {0, 3}},    {3, {9000, 0, 2}},  {2, {1, 768}},
    {2, {64, 64}},   {1, {8193}}, {2, {3, 8192}}, {3, {17000, 1, 1}}, {4, {7, 11, 13, 17}},
    {2, {700, 301}},
};

START_TEST(what_is_written_reads_back)
{
    for (q8_dtype dtype = Q8_FLOAT32; dtype <= Q8_INT32; dtype++) {
        const q8_tensor tensor = random_tensor(dtype, shapes[_i]);
        assert_round_trips(&tensor, &tensor);
        if (tensor.shape.rank == 2 && q8_dtype_size(dtype) == 1) {
            const q8_tensor packed = packed_copy(&tensor);
            assert_round_trips(&packed, &tensor);
        }
    }
}
END_TEST

START_TEST(flat_data_is_one_array)
{
    const q8_tensor tensor = {Q8_INT8, {2, {2, 1}}, .data = (int8_t[]){-1, 2}};
    const q8_tensor scalar = {Q8_INT8, .data = tensor.data};
    q8_output out = {.arena = &arena};
    ASSERT_OK(q8_write_json_data(&passes, &out, &tensor, true, &err));
    ASSERT_OK(q8_write_json_data(&passes, &out, &scalar, true, &err));
    ck_assert_str_eq(joined(&out).data, "[-1,2][-1]");
}
END_TEST

START_TEST(npy_headers_are_as_numpy_writes_them)
{
    const q8_tensor tensor = {Q8_UINT8, {1, {2}}, .data = "ab"};
    q8_output out = {.arena = &arena};
    ASSERT_OK(q8_write_npy(&passes, &out, &tensor, &err));
    const char *file = joined(&out).data;
    ck_assert_mem_eq(
        file, "\x93NUMPY\1\0v\0{'descr': '|u1', 'fortran_order': False, 'shape': (2,), } ", 68);
    ck_assert_str_eq(file + 126, " \nab");
}
END_TEST

static q8_status write_quantized(q8_output *out)
{
    static float scales[] = {0.5F, 2};
    static int32_t zero_point = 7;
    static const q8_tensor tensor = {
        Q8_UINT8, {2, {1, 2}}, "ab", .qparams = {scales, &zero_point, 2, 1, 1}};
    q8_named_tensor named = {"x", &tensor};
    return q8_write_safetensors(&passes, out, (q8_tensor_list){&named, 1},
                                &(q8_metadata){"k", "\""}, 1, &err);
}

START_TEST(safetensors_keep_parameters_and_align_data)
{
    q8_output out = {.arena = &arena};
    ASSERT_OK(write_quantized(&out));
    const q8_bytes file = joined(&out);
    ck_assert_int_eq(*(const char *)file.data % 8, 0);
    ck_assert_mem_eq((const char *)file.data + file.size - 6, "\7\0\0\0ab", 6);
    q8_body body;
    q8_tensor back;
    ASSERT_OK(read_body(file, 0, &body));
    ck_assert_str_eq(q8_value_member(&body.metadata, "k")->string, "\"");
    ASSERT_OK(tensor_of_body(file, (q8_tensor_reading){0}, &back));
    ck_assert_str_eq(show(&back), "{'dtype':'uint8','shape':[1,2],'data':[[97,98]],"
                                  "'scale':[0.5,2],'zero_point':7,'axis':1}");
}
END_TEST

START_TEST(a_hundred_thousand_tensors_are_written_and_found_again)
{
    enum { COUNT = 50000 };
    const q8_tensor tensor = {Q8_INT8, .data = "a", .qparams = {(float[]){2}, .scale_count = 1}};
    q8_tensor_list list = {q8_alloc_zeroed(&arena, COUNT, sizeof *list.items, &err), COUNT};
    for (size_t i = 0; i < COUNT; i++)
        list.items[i] = (q8_named_tensor){q8_sprintf(&arena, &err, "t%zu", i), &tensor};
    q8_output out = {.arena = &arena};
    q8_body body;
    ASSERT_OK(q8_write_safetensors(&passes, &out, list, NULL, 0, &err));
    ASSERT_OK(read_body(joined(&out), 0, &body));
    ASSERT_OK(q8_value_attach_qparams(&arena, &body.root, &err));
    ck_assert_uint_eq(body.root.count, COUNT);
    for (size_t i = 0; i < COUNT; i++)
        if (!q8_value_member(&body.root, list.items[i].name)->scale)
            ck_abort_msg("%s has no scale", list.items[i].name);
    list.items[1].name = "t0_scale";
    assert_failure(q8_detach_qparams(&arena, list, &list, &err), Q8_EINVAL, "'t0_scale'");
}
END_TEST

START_TEST(strings_are_escaped_and_made_valid)
{
    q8_output out = {.arena = &arena};
    q8_output_json_string(&out, "a\"\\\n\1\xC3\xA9\xED\xA0\x80\xC3");
    ck_assert_str_eq(joined(&out).data, "\"a\\\"\\\\\\n\\u0001\xC3\xA9"
                                        "\xEF\xBF\xBD\xEF\xBF\xBD\xEF\xBF\xBD\xEF\xBF\xBD\"");
}
END_TEST

START_TEST(large_bytes_are_borrowed_and_long_text_grows)
{
    static char large[100000];
    q8_output out = {.arena = &arena};
    q8_output_printf(&out, "%2000d", 1);
    q8_output_borrow(&out, large, sizeof large);
    ck_assert_ptr_eq(out.last->data, large);
    for (int i = 0; i < 50000; i++)
        q8_output_printf(&out, "%05d", i);
    const q8_bytes all = joined(&out);
    ck_assert_uint_eq(all.size, 2000 + sizeof large + 250000);
    ck_assert_str_eq((const char *)all.data + all.size - 10, "4999849999");
}
END_TEST

static q8_status write_everything(q8_bytes data)
{
    const q8_tensor tensor = {Q8_INT8, {1, {data.size}}, .data = (void *)data.data};
    q8_output out = {.arena = &arena};
    Q8_TRY(write_quantized(&out));
    for (size_t i = 0; i < Q8_LENGTH(formats); i++)
        Q8_TRY(write_as(formats[i], &out, &tensor));
    Q8_TRY(finish_passes());
    return q8_output_join(&out, &err) ? Q8_OK : q8_failure(&err);
}

START_TEST(any_allocation_may_fail)
{
    static const char zeros[20000];
    fail_each_allocation(write_everything, (q8_bytes){zeros, sizeof zeros});
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = formats_case("formats_write", &suite);
    tcase_add_loop_test(tests, what_is_written_reads_back, 0, Q8_LENGTH(shapes));
    tcase_add_test(tests, flat_data_is_one_array);
    tcase_add_test(tests, npy_headers_are_as_numpy_writes_them);
    tcase_add_test(tests, safetensors_keep_parameters_and_align_data);
    tcase_add_test(tests, a_hundred_thousand_tensors_are_written_and_found_again);
    tcase_add_test(tests, strings_are_escaped_and_made_valid);
    tcase_add_test(tests, large_bytes_are_borrowed_and_long_text_grows);
    tcase_add_test(tests, any_allocation_may_fail);
    return suite;
}
