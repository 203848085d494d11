package calllog

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest/observer"

	"nodeagent/test/fakecloud"
)

func TestRequestsAreLoggedAtDebugWithoutSecrets(t *testing.T) {
	for level, want := range map[zapcore.Level]int{zap.DebugLevel: 1, zap.InfoLevel: 0} {
		core, logs := observer.New(level)
		req, _ := http.NewRequestWithContext(NewContext(t.Context(), zap.New(core)), http.MethodPut,
			"https://clerk:secret@mirror.test/pears?signature=secret", strings.NewReader("secret"))
		req.Header.Set("Authorization", "secret")
		resp, err := Transport{fakecloud.Transport{Handler: http.NotFoundHandler()}}.RoundTrip(req)
		if err != nil || logs.Len() != want {
			t.Fatalf("at %s: %v, and %d lines", level, err, logs.Len())
		}
		resp.Body.Close()
		for _, line := range logs.All() {
			fields := line.ContextMap()
			delete(fields, "duration")
			if got := fmt.Sprint(fields); got != "map[host:mirror.test method:PUT path:/pears status:404]" {
				t.Errorf("logged %s", got)
			}
		}
	}
}
