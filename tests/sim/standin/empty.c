/* A driver library of which only the soname matters. */
int standin_library;
