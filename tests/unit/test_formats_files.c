/* Reading the binary formats, compressed data, and files sent by mistake. */
#define ZLIB_CONST
#include <zlib.h>

#include "formats_rig.h"

#define BYTES(literal)               \
    {                                \
        literal, sizeof(literal) - 1 \
    }

static const q8_tensor_reading plainly = {0};

static void put_number(q8_output *out, uint64_t number, size_t size)
{
    q8_output_bytes(out, &number, size);
}

static q8_bytes npy_file(int version, const char *header, q8_bytes data)
{
    q8_output out = {.arena = &arena};
    q8_output_text(&out, "\x93NUMPY");
    put_number(&out, (uint64_t)version, 2);
    put_number(&out, strlen(header), version == 1 ? 2 : 4);
    q8_output_text(&out, header);
    q8_output_bytes(&out, data.data, data.size);
    return joined(&out);
}

static q8_bytes npy_array(const char *descr, bool is_fortran, const char *shape, q8_bytes data)
{
    return npy_file(1,
                    q8_sprintf(&arena, &err,
                               "{'descr': '%s', 'fortran_order': %s, 'shape': (%s), }\n", descr,
                               is_fortran ? "True" : "False", shape),
                    data);
}

static const struct {
    const char *descr, *shape;
    q8_bytes data;
    q8_status status;
    const char *result;
} arrays[] = {
    {"<f4", "", BYTES("\0\0\xC0\x3F"), Q8_OK, "'float32','shape':[],'data':1.5}"},
    {">f4", "1,", BYTES("\x3F\xC0\0\0"), Q8_OK, "[1.5]"},
    {"<f2", "5,", BYTES("\0\x3E\1\0\0\x80\xFF\x7B\0\xFC"), Q8_OK,
     "[1.5,5.9604645e-8,-0.0,65504,null]"},
    {">f8", "1L,", BYTES("\x3F\xB9\x99\x99\x99\x99\x99\x9A"), Q8_OK, "[0.1]"},
    {"<f8", "1,", BYTES("\0\0\0\0\0\0\xF0\x7F"), Q8_OK, "[null]"},
    {"|i1", "2,", BYTES("\x80\x7F"), Q8_OK, "'int8','shape':[2],'data':[-128,127]"},
    {"|u1", "1,", BYTES("\xFF"), Q8_OK, "'uint8','shape':[1],'data':[255]"},
    {">i2", "1,", BYTES("\xFF\xFE"), Q8_OK, "'int32','shape':[1],'data':[-2]"},
    {"<u2", "1,", BYTES("\xFF\xFF"), Q8_OK, "[65535]"},
    {"<i8", "1,", BYTES("\0\0\0\x80\xFF\xFF\xFF\xFF"), Q8_OK, "[-2147483648]"},
    {"<f8", "0, 3", BYTES(""), Q8_OK, "'shape':[0,3],'data':[]"},
    {"<u4", "2,", BYTES("\0\0\0\0\0\0\0\x80"), Q8_EOVERFLOW, "[1]: 2147483648 does not fit int32"},
    {"<u8", "", BYTES("\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF"), Q8_EOVERFLOW, "does not fit int32"},
    {"<f8", "1,", BYTES("\0\0\0\0\0\0\xF0\x47"), Q8_EOVERFLOW, "does not fit float32"},
    {"|b1", "1,", BYTES("\1"), Q8_ETYPE, "booleans"},
    {"<V2", "1,", BYTES("\0\0"), Q8_ETYPE, "bfloat16"},
    {"|O", "1,", BYTES("\x80\4"), Q8_ETYPE, "pickled"},
    {"<f4", "2,", BYTES("\0\0\0\0"), Q8_EMALFORMED, "takes 8 bytes, but there are 4"},
    {"<f4", "4294967296, 4294967296", BYTES(""), Q8_EMALFORMED, "takes over"},
    {"<f4", "-1,", BYTES(""), Q8_EMALFORMED, "header"},
};

START_TEST(npy_types_are_converted_or_refused)
{
    q8_tensor tensor;
    const q8_status status = tensor_of_body(
        npy_array(arrays[_i].descr, false, arrays[_i].shape, arrays[_i].data), plainly, &tensor);
    if (arrays[_i].status != Q8_OK) {
        assert_failure(status, arrays[_i].status, arrays[_i].result);
        return;
    }
    ASSERT_OK(status);
    ck_assert_msg(strstr(show(&tensor), arrays[_i].result), "%s", show(&tensor));
}
END_TEST

static const struct {
    const char *descr;
    q8_bytes data;
    const char *first, *second; /* if there is no second, the first is from the failure */
} vectors[] = {
    {"<U2", BYTES("a\0\0\0\0\0\0\0\xE9\0\0\0\0\xF6\1\0"), "a", "\xC3\xA9\xF0\x9F\x98\x80"},
    {">U1", BYTES("\0\0\0a\0\0\0\0"), "a", ""},
    {"|S2", BYTES("noa\0"), "no", "a"},
    {"|b1", BYTES("\0\1"), "false", "true"},
    {"<i8", BYTES("\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\0\0\0\0\1\0\0\0"), "-1", "4294967296"},
    {"<f2", BYTES("\0\0\0\x3E"), "item 1: 1.5", NULL},
    {"<U1", BYTES("a\0\0\0\0\xD8\0\0"), "item 1: it is not Unicode", NULL},
    {"|S1", BYTES("\xE9z"), "item 0: it is not UTF-8", NULL},
    {"<U2", BYTES("a\0\0\0b\0\0\0"), "do not take 8 bytes", NULL},
    {"|O", BYTES("\x80\4"), "astype(str)", NULL},
};

START_TEST(vectors_give_their_texts)
{
    q8_body body;
    q8_strings texts;
    ASSERT_OK(read_body(npy_array(vectors[_i].descr, false, "2,", vectors[_i].data), 1, &body));
    const q8_status status = q8_value_strings(&arena, &body.root, &texts, &err);
    if (!vectors[_i].second) {
        assert_failure(status, err.status, vectors[_i].first);
        return;
    }
    ASSERT_OK(status);
    ck_assert_str_eq(texts.items[0], vectors[_i].first);
    ck_assert_str_eq(texts.items[1], vectors[_i].second);
}
END_TEST

START_TEST(npy_data_is_used_in_place_only_if_aligned)
{
    const q8_bytes file = npy_file(1 + _i, "{\"shape\":(1,),'fortran_order':False,'descr':'<i4'}",
                                   (q8_bytes)BYTES("\7\0\0\0"));
    for (size_t misalignment = 0; misalignment < 4; misalignment++) {
        char *copy = (char *)q8_alloc(&arena, file.size + 4, &err) + misalignment;
        const char *data = (char *)memcpy(copy, file.data, file.size) + file.size - 4;
        q8_body body;
        q8_tensor tensor;
        ASSERT_OK(q8_read_body(&passes, copy, file.size, &body, &err));
        ASSERT_OK(read_tensor(&body.root, plainly, &tensor));
        ck_assert_int_eq(tensor.data == data, (uintptr_t)data % 4 == 0);
        ck_assert_int_eq(*(int32_t *)tensor.data, 7);
    }
}
END_TEST

static q8_bytes counting(size_t count)
{
    int32_t *values = q8_alloc(&arena, count * sizeof *values, &err);
    for (size_t i = 0; i < count; i++)
        values[i] = (int32_t)i;
    return (q8_bytes){values, count * sizeof *values};
}

START_TEST(fortran_order_is_undone_at_any_rank_and_in_slices)
{
    q8_body body;
    q8_value slices;
    q8_tensor whole;
    q8_tensor slice;
    ASSERT_OK(read_body(npy_array("<i4", true, "70, 3, 5, 41", counting(70 * 615)), 1, &body));
    ASSERT_OK(read_tensor(&body.root, plainly, &whole));
    for (int i = 0; i < 70 * 615; i++)
        if (((int32_t *)whole.data)[i] !=
            i / 615 + 70 * (i / 205 % 3 + 3 * (i / 41 % 5 + 5 * (i % 41))))
            ck_abort_msg("element %d is out of place", i);
    ASSERT_OK(q8_value_list(&arena, &body.root, 70, &slices, &err));
    ASSERT_OK(read_tensor(&slices.items[69], plainly, &slice));
    ck_assert_mem_eq(slice.data, (int32_t *)whole.data + 69 * 615, 615 * sizeof(int32_t));
}
END_TEST

START_TEST(matrices_of_either_order_are_transposed)
{
    q8_tensor tensor;
    ASSERT_OK(tensor_of_body(npy_array("<u4", _i, "300, 130", counting(39000)),
                             (q8_tensor_reading){.transpose = true}, &tensor));
    ck_assert(q8_shape_equal(&tensor.shape, &(q8_shape){2, {130, 300}}));
    for (int i = 0; i < 39000; i++)
        if (((int32_t *)tensor.data)[i] != (_i ? i : i % 300 * 130 + i / 300))
            ck_abort_msg("element %d is out of place", i);
}
END_TEST

START_TEST(raw_bytes_must_fill_their_shape)
{
    q8_value value;
    q8_tensor tensor;
    size_t size = 0;
    ASSERT_OK(q8_raw_element_size("bfloat16", &size, &err));
    ck_assert_uint_eq(size, 2);
    ASSERT_OK(q8_read_raw(&arena, "\xC0\x3F", 2, "bfloat16", &(q8_shape){1, {1}}, &value, &err));
    ASSERT_OK(read_tensor(&value, plainly, &tensor));
    ck_assert_float_eq(*(float *)tensor.data, 1.5F);
    assert_failure(q8_read_raw(&arena, "abc", 3, "int8", &(q8_shape){1, {2}}, &value, &err),
                   Q8_ESHAPE, "takes 2 bytes");
}
END_TEST

static q8_bytes safetensors_file(const char *header, q8_bytes data)
{
    q8_output out = {.arena = &arena};
    put_number(&out, strlen(header), 8);
    q8_output_text(&out, json(header));
    q8_output_bytes(&out, data.data, data.size);
    return joined(&out);
}

static q8_bytes quantized_checkpoint(void)
{
    return safetensors_file("{'x_scale':{'dtype':'BF16','shape':[2,1],'data_offsets':[3,7]},"
                            "'__metadata__':{'format':'pt'},"
                            "'x_zero_point':{'dtype':'F16','shape':[],'data_offsets':[7,9]},"
                            "'mask':{'dtype':'BOOL','shape':[1],'data_offsets':[2,3]},"
                            "'x':{'dtype':'I8','shape':[2,1],'data_offsets':[0,2]}} ",
                            (q8_bytes)BYTES("\x80\1\1\0\x3F\0\x40\0\x42"));
}

START_TEST(safetensors_may_be_unordered_unaligned_and_hold_unused_types)
{
    q8_body body;
    q8_tensor tensor;
    ASSERT_OK(read_body(quantized_checkpoint(), 0, &body));
    ck_assert_str_eq(q8_value_member(&body.metadata, "format")->string, "pt");
    assert_failure(read_tensor(q8_value_member(&body.root, "mask"), plainly, &tensor), Q8_ETYPE,
                   "'BOOL'");
    ASSERT_OK(tensor_of_body(quantized_checkpoint(), plainly, &tensor));
    ck_assert_str_eq(show(&tensor), "{'dtype':'int8','shape':[2,1],'data':[[-128],[1]],"
                                    "'scale':[0.5,2],'zero_point':3,'axis':0}");
}
END_TEST

START_TEST(bad_safetensors_headers_are_named)
{
    static const char *const headers[][2] = {
        {"[]", "expected an object"},
        {"{'a':1", "safetensors header: invalid JSON"},
        {"{}", "cover 0"},
        {"{'__metadata__':{'a':1}}", "object of strings"},
        {"{'a':{'dtype':'I8','data_offsets':[0,2]}}", "\"shape\""},
        {"{'a':{'dtype':'I8','shape':[2],'data_offsets':[2,0]}}", "[begin, end]"},
        {"{'a':{'dtype':'I8','shape':[3],'data_offsets':[0,3]}}", "cut off"},
        {"{'a':{'dtype':'F32','shape':[2],'data_offsets':[0,2]}}", "takes 8 bytes"},
        {"{'a':{'dtype':'I8','shape':[1],'data_offsets':[1,2]}}", "gap or overlap"},
    };
    q8_body body;
    for (size_t i = 0; i < Q8_LENGTH(headers); i++)
        assert_failure(read_body(safetensors_file(headers[i][0], text_bytes("ab")), 0, &body),
                       Q8_EMALFORMED, headers[i][1]);
}
END_TEST

enum { BARE = -MAX_WBITS, ZLIB = MAX_WBITS, GZIP = MAX_WBITS + 16 };

static q8_bytes deflated(q8_bytes plain, int wrapping)
{
    z_stream stream = {.next_in = plain.data, .avail_in = (unsigned)plain.size};
    ck_assert_int_eq(deflateInit2(&stream, 1, Z_DEFLATED, wrapping, 8, Z_DEFAULT_STRATEGY), Z_OK);
    stream.avail_out = (unsigned)deflateBound(&stream, plain.size);
    const void *packed = stream.next_out = q8_alloc(&arena, stream.avail_out, &err);
    ck_assert_int_eq(deflate(&stream, Z_FINISH), Z_STREAM_END);
    const size_t size = stream.total_out;
    deflateEnd(&stream);
    return (q8_bytes){packed, size};
}

/* An archive of one entry, whose sizes are in a zip64 field. */
static q8_bytes zip_file(const char *name, q8_bytes content, bool is_deflated)
{
    static const char zeros[24];
    const q8_bytes packed = is_deflated ? deflated(content, BARE) : content;
    q8_output out = {.arena = &arena};
    q8_output_text(&out, "PK\3\4");
    q8_output_bytes(&out, zeros, 22);
    put_number(&out, strlen(name), 4);
    q8_output_text(&out, name);
    q8_output_bytes(&out, packed.data, packed.size);
    const size_t directory = q8_output_size(&out);
    q8_output_text(&out, "PK\1\2");
    q8_output_bytes(&out, zeros, 6);
    put_number(&out, is_deflated ? Z_DEFLATED : 0, 6);
    put_number(&out, crc32(0, content.data, (unsigned)content.size), 4);
    put_number(&out, UINT64_MAX, 8);
    put_number(&out, strlen(name) | 20 << 16, 4);
    q8_output_bytes(&out, zeros, 14);
    q8_output_text(&out, name);
    put_number(&out, 1 | 16 << 16, 4);
    put_number(&out, content.size, 8);
    put_number(&out, packed.size, 8);
    q8_output_text(&out, "PK\5\6");
    q8_output_bytes(&out, zeros, 6);
    put_number(&out, 1, 6);
    put_number(&out, directory, 6);
    return joined(&out);
}

START_TEST(npz_entries_are_read_in_increments_and_checked)
{
    const q8_bytes data = counting(300000);
    const q8_bytes file = zip_file("x.npy", npy_array("<i4", false, "300000,", data), _i);
    q8_tensor tensor;
    ASSERT_OK(tensor_of_body(file, plainly, &tensor));
    ck_assert_mem_eq(tensor.data, data.data, data.size);
    ck_assert_uint_gt(tiles_run, 8);
    ((char *)file.data)[file.size / 2] ^= 1;
    assert_failure(tensor_of_body(file, plainly, &tensor), Q8_EMALFORMED, "entry 'x.npy'");
}
END_TEST

START_TEST(an_npz_past_the_limit_is_refused_before_it_is_inflated)
{
    const q8_bytes zeros = {q8_alloc_zeroed(&arena, 1 << 22, 1, &err), 1 << 22};
    const q8_bytes file = zip_file("x.npy", zeros, true);
    arena.limit = arena.used + (1 << 20);
    arena.limit_name = "the limit";
    q8_body body;
    assert_failure(read_body(file, 0, &body), Q8_ETOOLARGE, "inflates to 4194304 bytes");
}
END_TEST

static q8_status check_inflated(void *limit, q8_bytes start, size_t size, q8_error *error)
{
    (void)start;
    return size <= *(size_t *)limit ? Q8_OK : q8_fail(error, Q8_ETOOLARGE, "past the limit");
}

static q8_status inflate_all(q8_bytes packed, size_t limit, q8_bytes *plain)
{
    Q8_TRY(q8_inflate(&passes, packed, (q8_size_limit){check_inflated, &limit}, plain, &err));
    return finish_passes();
}

START_TEST(streams_inflate_up_to_their_limit)
{
    const q8_bytes plain = counting(100000);
    if (_i / 2)
        memset((void *)plain.data, 7, plain.size);
    q8_bytes packed = deflated(plain, _i % 2 ? GZIP : ZLIB);
    q8_bytes back;
    ASSERT_OK(inflate_all(packed, plain.size, &back));
    ck_assert_uint_eq(back.size, plain.size);
    ck_assert_mem_eq(back.data, plain.data, plain.size);
    assert_failure(inflate_all(packed, plain.size - 1, &back), Q8_ETOOLARGE, "limit");
    packed.size--;
    assert_failure(inflate_all(packed, SIZE_MAX, &back), Q8_EMALFORMED, "cut off");
    assert_failure(inflate_all(text_bytes("plain"), 99, &back), Q8_EMALFORMED, "damaged");
}
END_TEST

START_TEST(gzip_members_may_follow_each_other)
{
    const q8_bytes member = deflated(text_bytes("ab"), GZIP);
    q8_output out = {.arena = &arena};
    q8_output_bytes(&out, member.data, member.size);
    q8_output_bytes(&out, member.data, member.size);
    q8_bytes back;
    ASSERT_OK(inflate_all(joined(&out), 99, &back));
    ck_assert_uint_eq(back.size, 4);
    ck_assert_mem_eq(back.data, "abab", 4);
}
END_TEST

static q8_bytes small_file(int kind)
{
    const q8_bytes npy = npy_array("<u4", true, "2, 3", counting(6));
    return kind == 0 ? quantized_checkpoint() : kind == 1 ? npy : zip_file("x.npy", npy, kind % 2);
}

START_TEST(a_file_cut_anywhere_is_said_to_be)
{
    const q8_bytes file = small_file(_i);
    q8_body body;
    for (size_t size = 10; size < file.size; size++)
        assert_failure(read_body((q8_bytes){file.data, size}, 0, &body), Q8_EMALFORMED, "cut off");
}
END_TEST

static q8_status read_file(q8_bytes file)
{
    q8_tensor tensor;
    return tensor_of_body(file, plainly, &tensor);
}

START_TEST(any_allocation_may_fail)
{
    fail_each_allocation(read_file, small_file(_i));
}
END_TEST

START_TEST(files_sent_by_mistake_get_advice)
{
    const struct {
        q8_bytes body;
        q8_status status;
        const char *words;
    } mistakes[] = {
        {BYTES("\x80\4\x95\x10\0\0\0\0\0\0\0}"), Q8_EFORMAT, "pickle"},
        {BYTES("\x80\2\x8A\nl\xFC\x9C\x46\xF9 j"), Q8_EFORMAT, "PyTorch"},
        {zip_file("model/data.pkl", text_bytes("x"), false), Q8_EFORMAT, "PyTorch"},
        {zip_file("notes.txt", text_bytes("x"), false), Q8_EFORMAT, "'notes.txt' is not a .npy"},
        {BYTES("\x08\x08\x12\7pytorch"), Q8_EFORMAT, "ONNX"},
        {BYTES("version https://git-lfs.github.com/spec/v1\n"), Q8_EFORMAT, "git lfs pull"},
        {BYTES("\x89HDF\r\n\x1A\n"), Q8_EFORMAT, "Keras"},
        {BYTES("GGUF\3\0\0\0\1"), Q8_EFORMAT, "GGUF"},
        {deflated(text_bytes("{}"), GZIP), Q8_EFORMAT, "Content-Encoding"},
        {BYTES("@x.npy"), Q8_EFORMAT, "--data-binary"},
        {BYTES("------boundary\r\nContent-"), Q8_EFORMAT, "--data-binary"},
        {BYTES("\x93NUMPY\1v{'descr'"), Q8_EMALFORMED, "--data-binary"},
        {BYTES("\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF{\"a\""), Q8_EMALFORMED, "safetensors file is cut"},
        {BYTES("'{a:1}'"), Q8_EMALFORMED, "single quote"},
        {BYTES("a,b\n1,2\n"), Q8_EMALFORMED, "not JSON, .npy"},
    };
    q8_body body;
    for (size_t i = 0; i < Q8_LENGTH(mistakes); i++)
        assert_failure(read_body(mistakes[i].body, 0, &body), mistakes[i].status,
                       mistakes[i].words);
    ck_assert_int_eq(q8_sniff("{\0\0\0\0\0\0\0{", 9, 131), Q8_FORMAT_SAFETENSORS);
    ck_assert_int_eq(q8_sniff("{\"input\":", 9, SIZE_MAX), Q8_FORMAT_JSON);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = formats_case("formats_files", &suite);
    tcase_add_loop_test(tests, npy_types_are_converted_or_refused, 0, Q8_LENGTH(arrays));
    tcase_add_loop_test(tests, vectors_give_their_texts, 0, Q8_LENGTH(vectors));
    tcase_add_loop_test(tests, npy_data_is_used_in_place_only_if_aligned, 0, 3);
    tcase_add_test(tests, fortran_order_is_undone_at_any_rank_and_in_slices);
    tcase_add_loop_test(tests, matrices_of_either_order_are_transposed, 0, 2);
    tcase_add_test(tests, raw_bytes_must_fill_their_shape);
    tcase_add_test(tests, safetensors_may_be_unordered_unaligned_and_hold_unused_types);
    tcase_add_test(tests, bad_safetensors_headers_are_named);
    tcase_add_loop_test(tests, npz_entries_are_read_in_increments_and_checked, 0, 2);
    tcase_add_test(tests, an_npz_past_the_limit_is_refused_before_it_is_inflated);
    tcase_add_loop_test(tests, streams_inflate_up_to_their_limit, 0, 4);
    tcase_add_test(tests, gzip_members_may_follow_each_other);
    tcase_add_loop_test(tests, a_file_cut_anywhere_is_said_to_be, 0, 4);
    tcase_add_loop_test(tests, any_allocation_may_fail, 0, 4);
    tcase_add_test(tests, files_sent_by_mistake_get_advice);
    return suite;
}
