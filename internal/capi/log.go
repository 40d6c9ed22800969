package capi

/*
#include <ggml.h>
extern void ggGoLog(int level, char * text, void * unused);
*/
import "C"

import (
	"cmp"
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
	"unsafe"
)

var logger atomic.Pointer[slog.Logger]

// SetLogger sends ggml's messages to l, or nowhere if l is nil.
func SetLogger(l *slog.Logger) { logger.Store(l) }

// Logger returns the logger in use, which discards by default.
func Logger() *slog.Logger {
	if l := logger.Load(); l != nil {
		return l
	}
	return slog.New(slog.DiscardHandler)
}

// Warn reports a mistake in the user's program. That must not be dropped, so
// without a logger it goes to the program's default one.
func Warn(message string) { cmp.Or(logger.Load(), slog.Default()).Warn(message) }

func installLogger() { C.ggml_log_set(C.ggml_log_callback(C.ggGoLog), nil) }

//export ggGoLog
func ggGoLog(level C.int, text *C.char, _ unsafe.Pointer) {
	l := logger.Load()
	if l == nil {
		return
	}
	severity := slog.LevelInfo
	switch level {
	case C.GGML_LOG_LEVEL_DEBUG:
		severity = slog.LevelDebug
	case C.GGML_LOG_LEVEL_WARN:
		severity = slog.LevelWarn
	case C.GGML_LOG_LEVEL_ERROR:
		severity = slog.LevelError
	}
	if message := strings.TrimSpace(C.GoString(text)); message != "" {
		l.Log(context.Background(), severity, message)
	}
}
