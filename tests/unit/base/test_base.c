#include <float.h>
#include <fnmatch.h>
#include <inttypes.h>

#include "base/checked.h"
#include "base/host_state.h"
#include "base/json.h"
#include "base/json_edit.h"
#include "base/json_writer.h"
#include "base/names.h"
#include "base/text.h"
#include "flush.h"
#include "unit.h"

TEST(globs_match_as_fnmatch_does) {
    uint64_t seed = 1;
    for (int round = 0; round < 200000; round++) {
        char glob[8] = {0};
        char text[8] = {0};
        for (size_t i = 1 + draw(&seed, 6); i--;)
            glob[i] = "ab.*"[draw(&seed, 4)];
        for (size_t i = draw(&seed, 8); i--;)
            text[i] = "ab."[draw(&seed, 3)];
        if (fp8_matches_any(text, fp8_label("x %s y", glob).text) != (fnmatch(glob, text, 0) == 0))
            fail_msg("'%s' on '%s'", glob, text);
    }
}

TEST(the_hash_is_fnv1a) {
    assert_int_equal(fp8_hash(FP8_HASH_START, "foobar", 6), UINT64_C(0x85944171F73967E8));
}

TEST(names_survive_growth) {
    Fp8Error error;
    Fp8Arena arena = {.error = &error};
    Fp8Names names = {0};
    for (int i = 0; i < 5000; i++) {
        const char *name = fp8_arena_print(&arena, "layer.%d.weight", i);
        assert_true(fp8_names_put(&names, &arena, name, name));
    }
    for (int i = 0; i < 5000; i++) {
        const Fp8Label stem = fp8_label("layer.%d.bias", i);
        assert_string_equal(
            fp8_names_get_joined(&names, stem.text, strlen(stem.text) - 4, "weight"),
            fp8_label("layer.%d.weight", i).text);
        assert_null(fp8_names_get(&names, stem.text));
    }
    fp8_arena_free(&arena);
}

TEST(a_name_is_found_wherever_it_is_parted) {
    Fp8Arena arena = {.error = &(Fp8Error){0}};
    const char *const longest = "model.layers.12.mlp.experts.345.weight";
    for (size_t length = 0; length <= strlen(longest); length++) {
        const char *name = fp8_arena_copy(&arena, longest, length);
        Fp8Names names = {0};
        assert_true(fp8_names_put(&names, &arena, name, name));
        for (size_t stem = 0; stem <= length; stem++)
            assert_ptr_equal(fp8_names_get_joined(&names, longest, stem, name + stem), name);
    }
    fp8_arena_free(&arena);
}

TEST(a_constant_is_shared_only_with_its_equal) {
    Fp8Arena arena = {.error = &(Fp8Error){0}};
    const char *first = fp8_arena_constant(&arena, "abc", 4);
    assert_ptr_equal(fp8_arena_constant(&arena, "abc", 4), first);
    assert_ptr_not_equal(fp8_arena_constant(&arena, "abc", 3), first);
    for (int i = 0; i < 3 * FP8_RECENT_CONSTANTS; i++)
        assert_memory_equal(fp8_arena_constant(&arena, &i, sizeof i), &i, sizeof i);
    assert_string_equal(first, "abc");
    fp8_arena_free(&arena);
}

TEST(control_characters_are_spelled_out) {
    Fp8Text text = {0};
    fp8_text_add_printable(&text, "a\033[2J\xC2\x9B\xFF \xC3\xA9\xED\xA0\x80");
    assert_string_equal(fp8_text_string(&text), "a\\x1b[2J\\xc2\\x9b\\xff \xC3\xA9\\xed\\xa0\\x80");
    fp8_text_free(&text);
}

TEST(json_that_cjson_would_misread_is_refused) {
    static const char *const texts[] = {
        "{\"a\\u0000b\":1}", "{\"a\":\"\\uZZZZx\"}", "{\"\xFF\":1}", "{} x", "[]",
        "{\"a\":\x01 1}"};
    for (size_t i = 0; i < FP8_COUNT(texts); i++) {
        Fp8Error error;
        cJSON *json;
        assert_false(fp8_json_parse(&json, texts[i], strlen(texts[i]), "it", &error));
        assert_non_null(strstr(error.message, "not valid JSON"));
    }
}

static bool add_member(void *object, const cJSON *member) {
    return cJSON_AddItemToObject(object, member->string, cJSON_Duplicate(member, true));
}

// Returns whether the text is valid.
static bool assert_parsed_alike(Fp8Label text) {
    const size_t size = strlen(text.text);
    Fp8Error errors[2] = {{0}, {0}};
    cJSON *trees[2] = {NULL, cJSON_CreateObject()};
    const bool is_valid = fp8_json_parse(&trees[0], text.text, size, "it", &errors[0]);
    assert_int_equal(
        fp8_json_parse_members(text.text, size, "it", add_member, trees[1], &errors[1]), is_valid);
    assert_string_equal(errors[0].message, errors[1].message);
    char *printed[] = {cJSON_Print(trees[0]), cJSON_Print(trees[1])};
    if (is_valid)
        assert_string_equal(printed[0], printed[1]);
    for (size_t i = 0; i < FP8_COUNT(trees); i++) {
        cJSON_free(printed[i]);
        cJSON_Delete(trees[i]);
    }
    return is_valid;
}

TEST(members_are_parsed_as_the_whole_would_be) {
    static const char *const valid[] = {"{",     "\"a\"", ":",  "1", ",", "\"\\u0062\"", ":", "{",
                                        "\"a\"", ":",     "[]", "}", "}"};
    static const char *const strays[] = {"",   " \r\n\t", "{", "}",   ",",    ":",
                                         "\"", "\"c\"",   "2", "NaN", "\x01", "\xEF\xBB\xBF"};
    uint64_t seed = 1;
    size_t counts[2] = {0, 0};
    for (int round = 0; round < 50000; round++) {
        Fp8Label text = {""};
        for (size_t i = 0; i <= FP8_COUNT(valid); i++)
            text = fp8_label("%s%s%s", text.text,
                             draw(&seed, 8) ? "" : strays[draw(&seed, FP8_COUNT(strays))],
                             i < FP8_COUNT(valid) && draw(&seed, 16) ? valid[i] : "");
        counts[assert_parsed_alike(text)]++;
    }
    assert_true(counts[false] > 1000 && counts[true] > 1000);
    assert_true(assert_parsed_alike((Fp8Label){" { } "}));
    assert_false(assert_parsed_alike((Fp8Label){"{\"a\":1,}"}));
    assert_false(assert_parsed_alike((Fp8Label){""}));
}

TEST(counts_are_written_as_by_printf) {
    uint64_t seed = 1;
    for (int round = 0; round < 1000; round++) {
        const uint64_t count = (UINT64_MAX >> draw(&seed, 64)) - draw(&seed, 2);
        Fp8Text text = {0};
        fp8_text_add_count(&text, count);
        assert_string_equal(fp8_text_string(&text), fp8_label("%" PRIu64, count).text);
        fp8_text_free(&text);
    }
}

TEST(an_edit_changes_one_member_only) {
    static const struct {
        const char *before, *parent, *value, *after;
    } cases[] = {
        {"{}", NULL, "1", "{\"k\": 1}"},
        {"{\"a\":1.0}", NULL, "{\n  \"b\": 2\n}", "{\"a\":1.0,\"k\": {\"b\": 2}}"},
        {"{\r\n\t\"a\": \"}\\\"\"\r\n}", NULL, "[\n]",
         "{\r\n\t\"a\": \"}\\\"\",\r\n\t\"k\": [\r\n\t]\r\n}"},
        {"{\"k\": null, \"a\": Infinity}", NULL, "2", "{\"k\": 2, \"a\": Infinity}"},
        {"{\"k\": 1, \"a\": {\"k\": 2}, \"\\u006b\": 3}", NULL, NULL, "{ \"a\": {\"k\": 2}}"},
        {"{\"k\": 1, \"a\": {\"k\": 2}}", "a", NULL, "{\"k\": 1, \"a\": {}}"},
        {"{\"a\": 5}", "a", "1", "{\"a\": 5}"},
    };
    Fp8Error error;
    Fp8Arena arena = {.error = &error};
    for (size_t i = 0; i < FP8_COUNT(cases); i++)
        assert_string_equal(
            fp8_json_edit(&arena, cases[i].before, cases[i].parent, "k", cases[i].value),
            cases[i].after);
    fp8_arena_free(&arena);
}

TEST(an_errno_decides_the_kind_of_error) {
    static const struct {
        int code;
        Fp8ErrorKind kind;
    } cases[] = {
        {ENOENT, FP8_ERROR_NOT_FOUND},       {ENOMEM, FP8_ERROR_MEMORY},
        {EPIPE, FP8_ERROR_PIPE_CLOSED},      {EEXIST, FP8_ERROR_OUTPUT_TAKEN},
        {ENOTEMPTY, FP8_ERROR_OUTPUT_TAKEN},
    };
    Fp8Error error;
    for (int code = 1; code <= EHWPOISON; code++) {
        Fp8ErrorKind kind = FP8_ERROR_SYSTEM;
        for (size_t i = 0; i < FP8_COUNT(cases); i++)
            kind = cases[i].code == code ? cases[i].kind : kind;
        (void)FP8_FAIL_SYSTEM(&error, code, "cannot write");
        assert_int_equal(error.kind, kind);
        assert_true(fp8_error_is_transient(&error));
        assert_true(
            fp8_starts_with(error.message, fp8_label("cannot write: %s", strerror(code)).text));
    }
    (void)FP8_FAIL_USAGE(&error, "no errno");
    assert_true(error.kind == FP8_ERROR_USAGE && !fp8_error_is_transient(&error));
}

static bool keeps_subnormals(void) {
    const volatile float smallest = FLT_MIN;
    const volatile float half = smallest / 2;
    return half != 0;
}

TEST(flushing_to_zero_is_set_aside_and_restored) {
    const bool flushes = flush_subnormals();
    const Fp8HostState host = fp8_host_state_set_aside();
    assert_true(keeps_subnormals());
    fp8_host_state_restore(&host);
    assert_int_equal(keeps_subnormals(), !flushes);
    fesetenv(FE_DFL_ENV);
}

RUN_TESTS(cmocka_unit_test(flushing_to_zero_is_set_aside_and_restored),
          cmocka_unit_test(globs_match_as_fnmatch_does), cmocka_unit_test(the_hash_is_fnv1a),
          cmocka_unit_test(names_survive_growth),
          cmocka_unit_test(a_name_is_found_wherever_it_is_parted),
          cmocka_unit_test(members_are_parsed_as_the_whole_would_be),
          cmocka_unit_test(counts_are_written_as_by_printf),
          cmocka_unit_test(a_constant_is_shared_only_with_its_equal),
          cmocka_unit_test(control_characters_are_spelled_out),
          cmocka_unit_test(json_that_cjson_would_misread_is_refused),
          cmocka_unit_test(an_edit_changes_one_member_only),
          cmocka_unit_test(an_errno_decides_the_kind_of_error))
