//go:build !cgo

package driver

import _ "github.com/ggml/ggml/internal/capi" // stops the build, and says that cgo is needed
