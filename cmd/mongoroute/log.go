package main

import (
	"io"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/mongoroute/mongoroute/internal/config"
)

// logBurst is how many lines with one message are written each second before
// only one in logBurst is, so that a storm of bad clients cannot flood the log.
const logBurst = 100

func newLogger(settings config.Log, out io.Writer) *zap.Logger {
	// The config has checked the level's name.
	level, _ := zapcore.ParseLevel(settings.Level)
	core := zapcore.NewCore(newEncoder(settings.Format), zapcore.Lock(zapcore.AddSync(out)), level)
	if level > zapcore.DebugLevel {
		core = zapcore.NewSamplerWithOptions(core, time.Second, logBurst, logBurst)
	}
	return zap.New(core)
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
