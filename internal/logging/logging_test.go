package logging_test

import (
	"errors"
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"nodeagent/internal/logging"
)

func TestFormats(t *testing.T) {
	for asJSON, want := range map[bool]string{
		false: ` warn stopping etcd: it said "no" {"host": "m1"}` + "\n",
		true:  `"msg":"stopping etcd","unit":"etcd","host":"m1","error":"it said \"no\""}` + "\n",
	} {
		var out strings.Builder
		log := logging.New(&out, zapcore.WarnLevel, asJSON)
		log.Info("below the level")
		log.Warn("stopping etcd", zap.String("unit", "etcd"), zap.String("host", "m1"),
			zap.Error(errors.New(`it said "no"`)))
		if !strings.HasSuffix(out.String(), want) || strings.Count(out.String(), "\n") != 1 {
			t.Errorf("got %q, want one line that ends in %q", out.String(), want)
		}
	}
}

func TestOnceLogsEachCauseOnceUntilReset(t *testing.T) {
	var out strings.Builder
	once := logging.NewOnce(logging.New(&out, zapcore.InfoLevel, false))
	for _, cause := range []string{"full", "full", "read-only"} {
		once.Warn("not written", errors.New(cause))
	}
	once.Reset()
	once.Warn("not written", errors.New("full"))
	if full, other := strings.Count(out.String(), ": full"), strings.Count(out.String(), ": read-only"); full != 2 ||
		other != 1 {
		t.Errorf("logged:\n%s", out.String())
	}
}

func TestOneLineIsShortAndValid(t *testing.T) {
	if got := logging.OneLine("a\n\tb  " + strings.Repeat("x", 995) + "é"); got != "a b "+strings.Repeat("x", 995) {
		t.Errorf("got %q", got)
	}
}
