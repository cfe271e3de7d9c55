#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/checked.h"
#include "output/resume.h"
#include "unit.h"

// Every bit is flipped in turn, and then put back.
static void assert_all_counts(void *field, size_t size, const Fp8Output *output, const char *path) {
    Fp8Results results = {.tasks = &(Fp8TaskResult){.stats = {.max_error = 0}}};
    for (size_t bit = 0; bit < 8 * size; bit++) {
        ((uint8_t *)field)[bit / 8] ^= (uint8_t)(1U << bit % 8);
        if (fp8_resume_restore(&results, output, path, "/dev/null", NULL))
            fail_msg("the record still matches with byte %zu of %zu changed", bit / 8, size);
        ((uint8_t *)field)[bit / 8] ^= (uint8_t)(1U << bit % 8);
    }
    assert_true(results.tasks->stats.max_error == 0);
    assert_true(fp8_resume_restore(&results, output, path, "/dev/null", NULL));
    assert_true(results.tasks->stats.max_error == 0.5);
}

#define ASSERT_COUNTS(field) assert_all_counts(&(field), sizeof(field), &output, path)

// The shard is empty, so only the fingerprint decides.
TEST(a_record_matches_only_the_same_task_and_partners) {
    Fp8File file = {0};
    Fp8Tensor tensors[5];
    Fp8Weight weights[FP8_COUNT(tensors)];
    for (size_t i = 0; i < FP8_COUNT(tensors); i++) {
        tensors[i] = (Fp8Tensor){.file = &file, .offset = 64 * i};
        weights[i] = (Fp8Weight){.codes = {.tensor = &tensors[i]}};
    }
    Fp8Task tasks[] = {{.operands = {{.weight = &weights[0]}, {.weight = &weights[1]}},
                        .output = {.weight = &weights[2]}},
                       {.operands = {{.weight = &weights[3]}, {.weight = &weights[4]}}}};
    const Fp8Tasks partners = {.items = (const Fp8Task *[]){&tasks[0], &tasks[1]}, .count = 2};
    const Fp8Output output = {.tasks = {.items = partners.items, .count = 1}};
    const Fp8Results results = {.tasks = &(Fp8TaskResult){.stats = {.max_error = 0.5}}};
    char path[] = P_tmpdir "/fp8conv-record-XXXXXX";
    assert_int_equal(close(mkstemp(path)), 0);

    // First the task alone, and then its partner, whose output is in another shard.
    for (size_t i = 0; i < FP8_COUNT(tasks); i++) {
        tasks[0].partners = i ? &partners : NULL;
        assert_true(fp8_resume_write(path, &output, (Fp8Digest){0}, &results, &(Fp8Error){0}));
        ASSERT_COUNTS(tasks[i].transform);
        ASSERT_COUNTS(tasks[i].rows);
        ASSERT_COUNTS(tasks[i].cols);
        for (size_t k = 0; k < FP8_MAX_OPERANDS; k++) {
            ASSERT_COUNTS(tasks[i].operands[k].row);
            ASSERT_COUNTS(tasks[i].operands[k].col);
            ASSERT_COUNTS(tensors[3 * i + k].offset);
        }
        ASSERT_COUNTS(tasks[0].output.row);
        ASSERT_COUNTS(tasks[0].output.col);
        ASSERT_COUNTS(tensors[2].offset);
    }
    assert_int_equal(unlink(path), 0);
}

TEST(a_record_matches_only_the_same_header) {
    char name[] = "model.layers.0.weight", type[] = "bf16", key[] = "format", value[] = "pt";
    Fp8Shape shape = {2, {3, 4}};
    Fp8Tensor tensor = {.name = name, .dtype = &(Fp8Dtype){.name = type}, .shape = &shape};
    const Fp8Output output = {
        .file = {.tensors = {.items = (Fp8Tensor *[]){&tensor}, .count = 1},
                 .metadata = {.items = &(Fp8Pair){key, value}, .count = 1}},
        .tasks = {.items = (const Fp8Task *[]){&(Fp8Task){.index = 0}}, .count = 1}};
    const Fp8Results results = {.tasks = &(Fp8TaskResult){.stats = {.max_error = 0.5}}};
    char path[] = P_tmpdir "/fp8conv-record-XXXXXX";
    assert_int_equal(close(mkstemp(path)), 0);
    assert_true(fp8_resume_write(path, &output, (Fp8Digest){0}, &results, &(Fp8Error){0}));
    char *const texts[] = {name, type, key, value};
    for (size_t i = 0; i < FP8_COUNT(texts); i++)
        assert_all_counts(texts[i], strlen(texts[i]), &output, path);
    assert_all_counts(shape.dims, shape.rank * sizeof *shape.dims, &output, path);
    assert_int_equal(unlink(path), 0);
}

RUN_TESTS(cmocka_unit_test(a_record_matches_only_the_same_task_and_partners),
          cmocka_unit_test(a_record_matches_only_the_same_header))
