package main

import (
	"io"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/escape"
)

// logBurst is how many lines with one message are written each second before
// only one in logBurst is, so that a storm of bad clients cannot flood the log.
const logBurst = 100

func levelOf(settings config.Log) zapcore.Level {
	level, _ := zapcore.ParseLevel(settings.Level) // the config has checked the name
	return level
}

// newLogger follows level as it changes. At debug, no line is left out.
func newLogger(level zap.AtomicLevel, format string, out io.Writer) *zap.Logger {
	sink := zapcore.Lock(zapcore.AddSync(escape.JSONWriter{To: out})) // both formats write fields as JSON
	core := func(debug bool) zapcore.Core {
		return zapcore.NewCore(newEncoder(format), sink, zap.LevelEnablerFunc(func(of zapcore.Level) bool {
			least := level.Level()
			return of >= least && (least == zapcore.DebugLevel) == debug
		}))
	}
	return zap.New(zapcore.NewTee(core(true), zapcore.NewSamplerWithOptions(core(false), time.Second, logBurst, logBurst)))
}

func newEncoder(format string) zapcore.Encoder {
	encoding := zap.NewProductionEncoderConfig()
	encoding.TimeKey = "time"
	encoding.EncodeTime = zapcore.TimeEncoderOfLayout("2006-01-02T15:04:05.000Z07:00")
	encoding.EncodeDuration = zapcore.StringDurationEncoder
	if format == "json" {
		return zapcore.NewJSONEncoder(encoding)
	}
	encoding.EncodeLevel = zapcore.CapitalLevelEncoder
	encoding.ConsoleSeparator = " "
	return zapcore.NewConsoleEncoder(encoding)
}
