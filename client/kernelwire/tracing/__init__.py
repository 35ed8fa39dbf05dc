"""The operators, and how calls of them are recorded as a program. Nothing here does I/O."""
