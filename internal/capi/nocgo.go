//go:build !cgo

package capi

// This stops the build with a message that gives the cause, before the packages above fail for want of names.
const _ int = "package ggml needs cgo: set CGO_ENABLED=1, and install a C compiler"
