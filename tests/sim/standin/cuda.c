/* Stands in for libcuda. It computes nothing, and tells a test which copy was loaded. */
#include "own_path.h"

const char *standin_path(void) { return own_path(); }
const char *standin_version(void) { return own_version(); }
