package customop

import _ "github.com/ggml/ggml/third_party/ggml" // It holds link.pc, and rebuilds this package for another ggml.
