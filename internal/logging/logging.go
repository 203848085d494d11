// Package logging builds the agent's logger, and shapes text for logs and reports. It writes only to the writer
// that it is given.
package logging

import (
	"io"
	"slices"
	"strings"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// New returns a logger that writes one line for each entry at level or above, as JSON or as text.
func New(to io.Writer, level zapcore.Level, asJSON bool) *zap.Logger {
	config := zapcore.EncoderConfig{
		TimeKey: "time", LevelKey: "level", MessageKey: "msg", ConsoleSeparator: " ",
		EncodeTime: zapcore.ISO8601TimeEncoder, EncodeLevel: zapcore.LowercaseLevelEncoder,
		EncodeDuration: zapcore.StringDurationEncoder,
	}
	out := zapcore.Lock(zapcore.AddSync(to))
	if asJSON {
		return zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(config), out, level))
	}
	config.EncodeTime = zapcore.TimeEncoderOfLayout("15:04:05.000")
	return zap.New(textCore{zapcore.NewCore(zapcore.NewConsoleEncoder(config), out, level)})
}

// textCore writes for a person: it leaves out a field whose value the message already shows, and appends an error
// to the message, where it needs no escaping.
type textCore struct{ zapcore.Core }

func (c textCore) With(fields []zap.Field) zapcore.Core { return textCore{c.Core.With(fields)} }

func (c textCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if !c.Enabled(entry.Level) {
		return checked
	}
	return checked.AddCore(entry, c)
}

func (c textCore) Write(entry zapcore.Entry, fields []zap.Field) error {
	message := entry.Message
	fields = slices.DeleteFunc(slices.Clone(fields), func(f zap.Field) bool {
		if f.Type == zapcore.ErrorType {
			entry.Message += ": " + f.Interface.(error).Error()
			return true
		}
		return f.Type == zapcore.StringType && strings.Contains(message, f.String)
	})
	return c.Core.Write(entry, fields)
}

// maxLine bounds a line that goes to the console or into the Node's report.
const maxLine = 1000

// OneLine collapses white space, and cuts the text to a length that fits a report.
func OneLine(text string) string {
	line := strings.Join(strings.Fields(text), " ")
	return strings.ToValidUTF8(line[:min(len(line), maxLine)], "")
}
