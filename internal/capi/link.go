package capi

import _ "github.com/ggml/ggml/third_party/ggml" // It holds link.pc, which a vendored build needs.
