#include "base/checked.h"
#include "container/container.h"
#include "container/npy_header.h"
#include "unit.h"

// The lengths of the names take the header through every remainder.
TEST(safetensors_aligns_every_tensor_without_padding_the_data) {
    static const char *const types[] = {"U8", "BF16", "F32", "F64"};
    uint64_t seed = 5;
    for (int round = 0; round < 500; round++) {
        Fp8Arena arena = {.error = &(Fp8Error){0}};
        Fp8File file = {0};
        Fp8Tensor tensors[5];
        uint64_t data_bytes = 0;
        for (size_t i = 0; i < FP8_COUNT(tensors); i++) {
            const uint64_t type = draw(&seed, 4);
            const uint64_t count = 1 + draw(&seed, 9);
            tensors[i] = (Fp8Tensor){.name = fp8_arena_print(&arena, "%0*zu", 1 + round % 8, i),
                                     .dtype = fp8_dtype_in_safetensors(types[type]),
                                     .shape = fp8_shape_keep(&arena, &(Fp8Shape){1, {count}}),
                                     .bytes = count << type};
            data_bytes += tensors[i].bytes;
            assert_true(FP8_APPEND(&arena, file.tensors, &tensors[i]));
        }
        Fp8Framing framing = {0};
        assert_true(fp8_safetensors.lay_out(&framing, &arena, &file));
        Fp8Text head = {0};
        framing.head.compose(&head, framing.head.subject);
        assert_int_equal(head.size, 8 + fp8_load_le((const uint8_t *)head.bytes, 8));
        assert_int_equal(framing.bytes, head.size + data_bytes);
        fp8_text_free(&head);
        for (size_t i = 0; i < FP8_COUNT(tensors); i++)
            assert_int_equal(tensors[i].offset % (tensors[i].dtype->bits / 8), 0);
        fp8_arena_free(&arena);
    }
}

TEST(an_npy_header_of_any_length_ends_on_64_bytes_and_reads_back) {
    Fp8Error error;
    uint64_t seed = 6;
    for (int round = 0; round < 2000; round++) {
        Fp8Shape shape = {0};
        const Fp8Tensor tensor = {.dtype = fp8_dtype_of(FP8_F16), .shape = &shape};
        for (uint64_t rank = draw(&seed, FP8_MAX_RANK + 1); shape.rank < rank;)
            shape.dims[shape.rank++] = UINT64_C(1) << draw(&seed, 30);
        Fp8Text text = {0};
        assert_true(fp8_npy_write_header(&text, &tensor, &error));
        const uint8_t *bytes = (const uint8_t *)text.bytes;
        assert_memory_equal(bytes, "\x93NUMPY\1\0", 8);
        assert_int_equal(10 + bytes[8] + 256 * bytes[9], text.size);
        assert_true(text.size % 64 == 0 && bytes[text.size - 1] == '\n');
        Fp8NpyHeader header;
        assert_true(fp8_npy_parse(&header, bytes, NULL, &error));
        assert_true(header.dtype == tensor.dtype && fp8_shape_equal(&header.shape, &shape));
        fp8_text_free(&text);
    }
}

RUN_TESTS(cmocka_unit_test(safetensors_aligns_every_tensor_without_padding_the_data),
          cmocka_unit_test(an_npy_header_of_any_length_ends_on_64_bytes_and_reads_back))
