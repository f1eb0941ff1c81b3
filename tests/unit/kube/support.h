/* Shared by the tests of kube and of translate. */
#pragma once

#include "../unit.h"

#include "kube/manifest.h"
#include "kube/yaml.h"

/* The caller owns the result. */
json_t *yaml(const char *format, ...) PRINTF_LIKE(1, 2);
void assert_json(const json_t *actual, const char *expected_yaml);

/* A test's set-up and tear-down: it runs in an empty directory. */
int enter_empty_directory(void **state);
int leave_empty_directory(void **state);
#define TEST_IN_DIRECTORY(name) cmocka_unit_test_setup_teardown(name, enter_empty_directory, leave_empty_directory)
void write_text(const char *path, const char *text);
