/* Stands in for libcuda. It computes nothing, and tells a test which copy was loaded. */
#include "own_path.h"

const char *standin_path(void) { return own_path(); }
