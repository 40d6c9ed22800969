package capi

/*
#include <ggml.h>
extern void ggGoLog(int level, char * text, void * unused);
*/
import "C"

import (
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
