"""The case table: one file for each op family, with a function `cases()`. tests/harness says how to write one."""
