#pragma once

// Has n more threads alive at once and ends them again. Returns 0, or the error number of the one that did not start.
int gg_try_threads(int n);
