//go:build !cgo

package library

import _ "github.com/ggml/ggml/internal/capi" // stops the build, and says that cgo is needed
